"""Which path speaks which API."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from google.protobuf.descriptor import MethodDescriptor

from shortlist.gate.auth import Keyring
from shortlist.gate.calls import Gate, log_refusal
from shortlist.gate.settings import ServerSettings
from shortlist.http import connect, dify, files, rerank
from shortlist.http.browsers import refuse_web_pages
from shortlist.http.connections import Connections
from shortlist.http.exchange import JSON, PROTOBUF, Exchange, plain_error
from shortlist.values.collections import NOOP
from shortlist.values.errors import UnauthenticatedError
from shortlist.wire.status import status_of

_HEALTH, _READY = "/health", "/ready"


def make_application(
    settings: ServerSettings,
    gates: Sequence[Gate],
    keyring: Keyring,
    rerankers: Callable[[], Iterable[str]],
    ready: asyncio.Event,
    connections: Connections,
) -> web.Application:
    exchange = Exchange(settings, keyring)
    gate_of = {method.name: gate for gate in gates for method in gate.descriptor.methods}
    retrieval = gate_of["Rerank"]

    async def rerank_documents(request: web.Request) -> web.Response:
        api = rerank.RerankCall([*rerankers(), NOOP], fails_in_an_outage=settings.http_outage == "error")
        return await exchange.carry(request, retrieval, "Rerank", api, rerank.refuse, settings.http_timeout_ms)

    async def retrieve_for_dify(request: web.Request) -> web.Response:
        return await exchange.carry(
            request, retrieval, "Retrieve", dify.DifyCall(), dify.refuse, settings.http_timeout_ms
        )

    async def call(gate: Gate, method: MethodDescriptor, request: web.Request) -> web.Response:
        api = connect.ConnectCall(method, is_binary=request.content_type == PROTOBUF)
        return await exchange.carry(request, gate, method.name, api, connect.refuse, None)

    async def call_on_file(method: str, request: web.Request) -> web.Response:
        return await exchange.carry(
            request, gate_of[method], method, files.FileCall(method, request), connect.refuse, None
        )

    async def describe(description: Callable[[], object], request: web.Request) -> web.Response:
        try:
            exchange.grant_for(request)
        except UnauthenticatedError as error:
            log_refusal(request.path, request.remote, status := status_of(error))
            return rerank.refuse(status)
        return web.json_response(description())

    def listing() -> object:
        models = [{"id": name, "object": "model", "owned_by": "shortlist"} for name in (*rerankers(), NOOP)]
        return {"object": "list", "data": models}

    async def readiness(_: web.Request) -> web.Response:
        status, name = (200, "SERVING") if ready.is_set() else (503, "NOT_SERVING")
        return web.json_response({"status": name}, status=status)

    application = web.Application(middlewares=[_screening(settings, keyring, connections)])
    application.add_routes(
        [
            *(web.post(f"{version}/rerank", rerank_documents) for version in ("", "/v1", "/v2")),
            web.post("/retrieval", retrieve_for_dify),
            *(
                web.post(f"/{gate.descriptor.full_name}/{method.name}", partial(call, gate, method))
                for gate in gates
                for method in gate.descriptor.methods
                if not (method.server_streaming or method.client_streaming)
            ),
            *(web.route(verb, path, partial(call_on_file, method)) for (verb, path), method in files.CALLS.items()),
            web.get("/info", partial(describe, lambda: rerank.TEI_INFO)),
            web.get("/v1/models", partial(describe, listing)),
            web.get(_HEALTH, _health),
            web.get(_READY, readiness),
        ]
    )
    return application


async def _health(_: web.Request) -> web.Response:
    return web.json_response({"status": "SERVING"})


def _screening(settings: ServerSettings, keyring: Keyring, connections: Connections) -> Middleware:
    @web.middleware
    async def screen(request: web.Request, handler: Handler) -> web.StreamResponse:
        if keyring.is_empty and request.path not in (_HEALTH, _READY):
            refuse_web_pages(request, settings.http_hosts)
        # Dify tries a key with no body. A page cannot send these types without first asking leave, which is not given.
        is_probe = request.path == "/retrieval" and not request.body_exists
        if request.method == "POST" and request.content_type not in (JSON, PROTOBUF) and not is_probe:
            raise plain_error(web.HTTPUnsupportedMediaType, f"send the header 'Content-Type: {JSON}'")
        connection = request.get_extra_info("socket")
        with connections.in_use(connection.fileno() if connection else -1):
            return await handler(request)

    return screen
