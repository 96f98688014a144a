"""What surrounds every call: its span, key, admission, deadline and status."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc import StatusCode
from opentelemetry import propagate
from opentelemetry.trace import Span, SpanKind

from shortlist.resilience.admission import Admission
from shortlist.resilience.deadline import Caller, Deadline
from shortlist.rpc import checks
from shortlist.rpc.auth import Access, Grant, Keyring
from shortlist.rpc.status import status_of
from shortlist.telemetry import signals
from shortlist.values import limits

T = TypeVar("T")

RpcContext = grpc.aio.ServicerContext[Any, Any]

_SERVER_FAULTS = {StatusCode.UNKNOWN, StatusCode.DEADLINE_EXCEEDED, StatusCode.INTERNAL, StatusCode.UNAVAILABLE}
# Converting a message takes about a millisecond at this size; a larger one is converted off the event loop.
_CONVERT_ON_THE_LOOP_BYTES = 128 * 1024


@dataclass(slots=True)
class Call:
    grant: Grant
    caller: Caller
    span: Span
    started: float
    request_bytes: int
    degraded: bool = False

    async def convert(self, conversion: Callable[[], T], size: int | None = None) -> T:
        """`size` is that of the message in bytes, when it is not the request."""
        is_small = (self.request_bytes if size is None else size) <= _CONVERT_ON_THE_LOOP_BYTES
        return conversion() if is_small else await asyncio.to_thread(conversion)


class Gate:
    """Each service has its own, and so its own admission: a bulk ingest cannot take the places of queries."""

    def __init__(self, service: str, keyring: Keyring, admission: Admission) -> None:
        self._service = service
        self._keyring = keyring
        self.admission = admission

    @asynccontextmanager
    async def call(
        self, method: str, request: Message, context: RpcContext, access: Access, tenant: str | None = None
    ) -> AsyncIterator[Call]:
        """`tenant` is None for a call that touches no tenant's documents, or, with admin access, all of them."""
        started, deadline = monotonic(), Deadline.for_reply_within(context.time_remaining())
        metadata = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
        name = f"{self._service}/{method}"
        labels: dict[str, str | bool] = {signals.RPC_SYSTEM: "grpc", signals.RPC_METHOD: name}
        code, call, status = StatusCode.OK, None, None
        with signals.span(name, labels, SpanKind.SERVER, propagate.extract(metadata)) as span:
            try:
                grant = self._keyring.grant_for(metadata.get("authorization", ""))
                grant.require(method, access, tenant)
                tenant = checks.short(grant.home_tenant if tenant is None else tenant, limits.TENANT, "tenant")
                caller = Caller(tenant, deadline, getattr(request, "bypass_cache", False))
                call = Call(grant, caller, span, started, request.ByteSize())
                with self.admission.admit(caller.tenant, call.request_bytes):
                    yield call
            except (asyncio.CancelledError, GeneratorExit):
                code = StatusCode.CANCELLED if deadline.remaining else StatusCode.DEADLINE_EXCEEDED
                raise
            except Exception as error:
                status = status_of(error)
                code = status.code
            finally:
                outcome: dict[str, str | bool] = {
                    signals.RPC_STATUS: code.name,
                    signals.DEGRADED: bool(call and call.degraded),
                }
                if code in _SERVER_FAULTS:
                    outcome[signals.ERROR_TYPE] = code.name
                    signals.mark_failed(span, code.name)
                span.set_attributes(outcome)
                signals.rpc_duration.record(monotonic() - started, labels | outcome)
        if status:
            await context.abort(status.code, status.details, status.trailing_metadata)
