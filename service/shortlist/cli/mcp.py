"""`shortlist mcp`."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec

from shortlist.cli.connection import connect
from shortlist.cli.options import Target
from shortlist.client import Client
from shortlist.mcp.library import Library, View
from shortlist.values import limits
from shortlist.values.addresses import is_loopback, split_address
from shortlist.values.errors import InvalidArgumentError, SetupError

_KEY_VARIABLE = "SHORTLIST_MCP_KEY"


def run_mcp(target: Target, view: View, description: str, listen: str | None) -> None:
    if find_spec("mcp") is None:
        raise SetupError("this needs the MCP SDK: install Shortlist with its extra, as shortlist[mcp]")
    from shortlist.mcp.server import make_server, serve_http

    key = os.environ.get(_KEY_VARIABLE, "").strip()
    if listen:
        _check_listening(listen, key)
    with closing(_Connections(target)) as connections:
        library = Library(connections.open, view)
        library.check()
        server = make_server(library, description or f"the documents of {view.collection!r}")
        if listen:
            serve_http(server, listen, key)
        else:
            server.run("stdio")


def _check_listening(listen: str, key: str) -> None:
    try:
        host, _ = split_address(listen)
    except ValueError as error:
        raise InvalidArgumentError(str(error), field="--listen") from None
    if key and len(key) < limits.SHORTEST_KEY:
        raise SetupError(f"{_KEY_VARIABLE} must be at least {limits.SHORTEST_KEY} characters")
    if not key and not is_loopback(host):
        raise SetupError(f"refusing to listen on {listen}: anyone who can reach it could search. Set {_KEY_VARIABLE}")


class _Connections:
    """Each MCP host starts a process of its own, and a data folder has one server.

    So a call uses whichever server the folder has at that moment. If it has none, this process starts one and keeps it.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self._lock = threading.Lock()
        self._kept = ExitStack()
        self._own: Client | None = None

    @contextmanager
    def open(self) -> Iterator[Client]:
        with ExitStack() as visit:
            with self._lock:
                client = self._own or visit.enter_context(connect(self._target))
                if client.has_own_server and not self._own:
                    self._own, self._kept = client, visit.pop_all()
            yield client

    def close(self) -> None:
        self._kept.close()
