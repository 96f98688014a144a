"""Loads that go on until they are cancelled, each counting how its calls end."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from shortlist.v1 import index_pb2, retrieval_pb2
from tests.support.server import UNLIMITED


def peak_mib(process):
    """Since it was last asked."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return int(status.partition("VmHWM:")[2].split()[0]) >> 10


def _path(method):
    return f"/shortlist.v1.{'Retrieval' if method in ('Retrieve', 'Rerank') else 'Index'}Service/{method}"


class Grpc:
    """Callers that each have a connection, and call again at once whatever the answer."""

    def __init__(self, method, fields, key, callers, timeout=None):
        kind = getattr(retrieval_pb2, f"{method}Request", None) or getattr(index_pb2, f"{method}Request")
        self._path, self._request, self._callers = _path(method), kind(**fields).SerializeToString(), callers
        self._options = {"timeout": timeout, "metadata": [("authorization", f"Bearer {key}")]}

    async def run(self, address, url, outcomes):
        await asyncio.gather(*(self._repeat(address, outcomes) for _ in range(self._callers)))

    async def _repeat(self, address, outcomes):
        async with grpc.aio.insecure_channel(address, [*UNLIMITED, ("grpc.use_local_subchannel_pool", 1)]) as channel:
            while True:
                try:
                    await channel.unary_unary(self._path)(self._request, **self._options)
                    outcomes["OK"] += 1
                except grpc.RpcError as error:
                    outcomes[error.code().name] += 1


class SilentConnections:
    def __init__(self, count):
        self._count = count

    async def run(self, address, url, outcomes):
        await asyncio.gather(*(self._hold(urlsplit(url), outcomes) for _ in range(self._count)))

    async def _hold(self, url, outcomes):
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        try:
            with suppress(ConnectionError):
                await self._use(reader, writer, outcomes)
            await asyncio.Event().wait()
        finally:
            writer.transport.abort()

    async def _use(self, reader, writer, outcomes):
        await reader.read()
        outcomes["closed"] += 1


class UnreadReplies(SilentConnections):
    """Callers that read only a reply's first line."""

    def __init__(self, method, fields, key, count):
        super().__init__(count)
        body = json.dumps(fields)
        headers = [f"Authorization: Bearer {key}", "Content-Type: application/json", f"Content-Length: {len(body)}"]
        self.request = "\r\n".join([f"POST {_path(method)} HTTP/1.1", "Host: localhost", *headers, "", body]).encode()

    async def _use(self, reader, writer, outcomes):
        writer.write(self.request)
        outcomes[(await reader.readline())[9:12].decode() or "closed"] += 1
