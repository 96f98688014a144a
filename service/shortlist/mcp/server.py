"""The MCP server, on the official SDK."""

import hmac
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import ToolAnnotations
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from shortlist.mcp.library import Fetched, Library, Results
from shortlist.values.addresses import split_address
from shortlist.values.errors import ShortlistError

_GRACE_S = 5
_READ_ONLY = ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)


def make_server(library: Library, holding: str) -> MCPServer:
    """`holding` says what the collection is, for the model."""
    server = MCPServer("shortlist", log_level="WARNING")

    @server.tool(
        description=f"Finds the passages that best answer a question, best first. It searches {holding}. "
        "An `evidence` of 'insufficient' means that nothing there answers it.",
        annotations=_READ_ONLY,
    )
    def search(query: str) -> Results:
        with _explaining():
            return library.search(query)

    @server.tool(description="Reads a passage that `search` found, with the text around it.", annotations=_READ_ONLY)
    def fetch(id: str) -> Fetched:  # noqa: A002  (hosts expect this name)
        with _explaining():
            return library.fetch(id)

    return server


def serve_http(server: MCPServer, listen: str, key: str) -> None:
    """Without a key it is on loopback, and takes no other Host and no request from a web page."""
    host, port = split_address(listen)
    local_hosts = [f"{name}:*" for name in (listen.rpartition(":")[0], "localhost", "127.0.0.1")]
    security = TransportSecuritySettings(enable_dns_rebinding_protection=not key, allowed_hosts=local_hosts)
    app = server.streamable_http_app(stateless_http=True, json_response=True, transport_security=security)
    guarded = _behind_key(app, key) if key else app
    uvicorn.run(guarded, host=host, port=port, log_level="warning", timeout_graceful_shutdown=_GRACE_S)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise ToolError(error.details()) from None
    except ShortlistError as error:
        raise ToolError(str(error)) from None


def _behind_key(app: ASGIApp, key: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("authorization", "") if scope["type"] != "lifespan" else None
        if given is None or hmac.compare_digest(given.encode(), f"Bearer {key}".encode()):
            await app(scope, receive, send)
        else:
            refusal = JSONResponse({"message": "send 'Authorization: Bearer KEY'"}, 401, {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send)

    return guarded
