"""Keeps web pages out of a server that has no keys.

A page can post a form to any address, and can make its own name resolve to this machine.
"""

import ipaddress
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from shortlist.http.exchange import plain_error

_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")


def refuse_web_pages(request: web.Request, more_hosts: Iterable[str]) -> None:
    if "Origin" in request.headers:
        raise plain_error(web.HTTPForbidden, "a server without keys takes no request from a web page")
    if not _is_ours(request.headers.get("Host", ""), [*_LOCAL_NAMES, *map(str.lower, more_hosts)]):
        raise plain_error(web.HTTPForbidden, "this Host is not in server.http_hosts, and the server has no keys")


def _is_ours(host: str, names: Iterable[str]) -> bool:
    """An address is always safe, since nobody can point it elsewhere."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name in names or bool(ipaddress.ip_address(name).version)
    return False
