"""One provider's HTTP endpoint: a bounded JSON call whose every failure is a `DependencyError`."""

import errno
import re
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

import aiohttp
import httpx
import orjson
from opentelemetry import propagate
from yarl import URL

from shortlist.models.remote.volcengine_auth import Signer
from shortlist.models.settings import Remote
from shortlist.values.addresses import is_loopback
from shortlist.values.errors import DependencyError, Reason, SetupError
from shortlist.values.settings import read_secret

_REPLY_BYTES = 32 * 1024 * 1024
_ERROR_BYTES = 64 * 1024
_IDLE_CONNECTION_S = 30

# Statuses do not say whose fault an error is: DashScope answers an unpaid account with 400, and llama.cpp an
# over-long input with 500. Only an error's code and the start of its message are read, since it may quote the input.
_UNPAID = re.compile(r"arrearage|overdue|billing|insufficient.?(balance|credit|fund)|invalid.?api.?key", re.IGNORECASE)
_NO_SUCH_MODEL = re.compile(
    r"model.{0,60}(not.?found|not.?exist|not supported)|(unknown|invalid).?model", re.IGNORECASE
)
_TOO_LONG = re.compile(r"too (large|long)|exceeds? .{0,40}(context|batch)", re.IGNORECASE)
_MESSAGE_START = 100
_REFUSED = (
    "it refused the request; if that was too large, lower `max_tokens` or `max_batch`, "
    "and if the model needs a field added or left out, set `extra_body` or `omit_body`"
)


@dataclass(frozen=True, slots=True)
class Reply:
    body: Any
    headers: Mapping[str, str]


class Endpoint:
    """One provider's URL, with its credentials and connections."""

    def __init__(self, settings: Remote, signer: Signer | None = None) -> None:
        self._settings = settings
        self._signer = signer
        self._url = httpx.URL(settings.url)
        # Uncompressed, so that the bound on a reply's size is a bound on memory.
        self._headers = {
            "content-type": "application/json",
            "accept": "application/json",
            "accept-encoding": "identity",
        }
        if key := settings.read_api_key():
            self._headers["authorization"] = f"Bearer {_plausible(key, settings.api_key_env or 'an api_key_file')}"
        self._target = URL(str(self._url), encoded=True)
        self._tls = httpx.create_ssl_context() if self._url.scheme == "https" else True
        self._proxy = _proxy(self._url)
        self._session: aiohttp.ClientSession | None = None

    async def post(self, payload: Mapping[str, Any]) -> Reply:
        fields = _merged(payload, self._settings.extra_body)
        body = orjson.dumps({name: value for name, value in fields.items() if name not in self._settings.omit_body})
        headers = self._headers | (self._signer.headers(self._url, body, datetime.now(UTC)) if self._signer else {})
        propagate.inject(headers)
        # A caller's baggage is no business of a provider's.
        headers.pop("baggage", None)
        self._session = self._session or self._new_session()
        try:
            async with self._session.post(self._target, data=body, headers=headers, allow_redirects=False) as response:
                content = await _read(response, _REPLY_BYTES if response.status < 300 else _ERROR_BYTES)
        except (aiohttp.ClientError, OSError) as error:
            refused = isinstance(error, OSError) and error.errno == errno.ECONNREFUSED
            cause = "nothing is listening at `url`" if refused else type(error).__name__
            raise DependencyError(Reason.UNAVAILABLE, f"the connection failed ({cause})") from None
        if response.status >= 300:
            raise _status_error(response, content)
        if len(content) > _REPLY_BYTES:
            raise DependencyError(Reason.BAD_REPLY, f"the reply is over {_REPLY_BYTES >> 20} MiB")
        try:
            return Reply(orjson.loads(content), response.headers)
        except orjson.JSONDecodeError:
            raise DependencyError(Reason.BAD_REPLY, "the reply is not valid JSON") from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _new_session(self) -> aiohttp.ClientSession:
        """Callers bound the time and the concurrency, so that a wait in a pool is never taken for the provider's."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_CONNECTION_S, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["User-Agent"],
            auto_decompress=False,
            proxy=self._proxy,
        )


def read_key(variable: str) -> str:
    return _plausible(read_secret(variable), variable)


def _plausible(key: str, source: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise SetupError(f"{source} holds characters that no API key has")
    return key


@contextmanager
def expecting(shape: str) -> Iterator[None]:
    """Lets a parser index freely into a reply."""
    try:
        yield
    except LookupError, TypeError, ValueError, AttributeError:
        raise DependencyError(Reason.BAD_REPLY, f"the reply is not {shape}") from None


def token_count(count: object) -> int:
    """Usage is optional everywhere, so a count that makes no sense is no count."""
    return int(count) if isinstance(count, int | float) and 0 <= count < 2**40 else 0


def _merged(fields: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(fields)
    for name, value in extra.items():
        are_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merged(merged[name], value) if are_tables else value
    return merged


def _proxy(url: httpx.URL) -> str | None:
    proxy = urllib.request.getproxies().get(url.scheme)
    bypass = is_loopback(url.host) or urllib.request.proxy_bypass(url.host)
    return None if bypass else proxy or None


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytearray:
    content = bytearray()
    while chunk := await response.content.readany():
        content += chunk
        if len(content) > limit:
            break
    return content


def _status_error(response: aiohttp.ClientResponse, content: bytearray) -> DependencyError:
    status = response.status
    code, message = _error_code_and_message(content)
    if status in (401, 402, 403, 498) or _UNPAID.search(code):
        reason, meaning = Reason.UNAUTHORIZED, "the key was refused or the account is unpaid"
    elif status == 429:
        reason, meaning = Reason.RATE_LIMITED, "a rate limit or quota is spent"
    elif status == 404 and not content.strip():
        reason, meaning = Reason.UNAVAILABLE, "the empty reply means that the path in `url` is wrong"
    elif status in (404, 405) or _NO_SUCH_MODEL.search(code) or (status == 400 and _NO_SUCH_MODEL.match(message)):
        reason, meaning = Reason.UNAVAILABLE, "the path in `url` or the `model` is unknown"
    elif status in (400, 413, 422) or (status == 500 and _TOO_LONG.search(message)):
        reason, meaning = Reason.REJECTED, _REFUSED
    elif 300 <= status < 400:
        reason, meaning = Reason.UNAVAILABLE, "redirects are not followed; put the final address in `url`"
    else:
        reason, meaning = Reason.UNAVAILABLE, "it reported an error"
    return DependencyError(reason, f"HTTP {status}: {meaning}", retry_after=_retry_after(response.headers))


def _error_code_and_message(content: bytearray) -> tuple[str, str]:
    try:
        error = orjson.loads(content)
    except orjson.JSONDecodeError:
        return "", ""
    if isinstance(error, dict):
        error = error.get("error") or error
    if not isinstance(error, dict):
        error = {"message": error}
    message = error.get("message") or error.get("detail")
    return f"{error.get('code')} {error.get('type')}", message[:_MESSAGE_START] if isinstance(message, str) else ""


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time(), 0)
    return None
