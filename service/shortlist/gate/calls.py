"""The gate that every call passes, whatever carried it: span, key, admission, deadline and status."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any, Protocol, TypeVar

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from opentelemetry import propagate
from opentelemetry.trace import Span, SpanKind

from shortlist.gate.auth import Access, Grant, Keyring
from shortlist.resilience.admission import Admission
from shortlist.resilience.deadline import Caller, Deadline
from shortlist.resilience.turns import Cost, has_costly_calls, in_turns, meter_call
from shortlist.telemetry import signals
from shortlist.values import limits
from shortlist.values.steps import Steps, finish
from shortlist.wire import checks
from shortlist.wire.status import status_of

log = logging.getLogger(__name__)

T = TypeVar("T")

_SERVER_FAULTS = {code_pb2.UNKNOWN, code_pb2.DEADLINE_EXCEEDED, code_pb2.INTERNAL, code_pb2.UNAVAILABLE}
_REFUSALS = {code_pb2.UNAUTHENTICATED, code_pb2.PERMISSION_DENIED}
_QUICK_BYTES = 64 * 1024
# A request's tenant is not known until it is parsed, so large ones take turns under a name too long for any tenant.
_UNPARSED = "?" * (limits.TENANT + 1)


@dataclass(frozen=True, slots=True)
class Arrival:
    """A call as a transport hands it over. `send` takes the reply, or each part of a streamed one."""

    system: str
    method: str
    headers: Mapping[str, str]
    seconds_left: float | None
    request_bytes: int
    request: Steps[Any]
    send: Callable[[Message, "Call"], Awaitable[None]]
    peer: Callable[[], str | None]


@dataclass(slots=True)
class Call:
    """What a service's method knows of its call."""

    grant: Grant
    caller: Caller
    span: Span
    started: float
    cost: Cost
    arrival: Arrival
    degraded: bool = False

    async def run(self, steps: Steps[T]) -> T:
        return await in_turns(steps, self.caller.tenant)

    async def send(self, message: Message) -> None:
        await self.arrival.send(message, self)


@dataclass(frozen=True, slots=True)
class Method:
    """The key must cover the request's tenant, unless that is empty and `needs_tenant` is false."""

    handle: Callable[[Any, Call], Awaitable[Message | None]]
    access: Access
    needs_tenant: bool = True


class Service(Protocol):
    descriptor: ServiceDescriptor

    def methods(self) -> Mapping[str, Method]: ...


class Gate:
    """The way into one service. Each has its own admission, so a bulk ingest cannot take the places of queries."""

    def __init__(self, service: Service, keyring: Keyring, admission: Admission) -> None:
        self.descriptor = service.descriptor
        self.admission = admission
        self._methods = service.methods()
        self._keyring = keyring

    async def serve(self, arrival: Arrival) -> status_pb2.Status | None:
        """None on success. Errors are returned, not raised: a traceback would keep the request in memory."""
        is_busy = has_costly_calls() or self.admission.is_crowded
        started, deadline = monotonic(), Deadline.for_reply_within(arrival.seconds_left, is_busy=is_busy)
        name = f"{self.descriptor.full_name}/{arrival.method}"
        labels: dict[str, str | bool] = {signals.RPC_SYSTEM: arrival.system, signals.RPC_METHOD: name}
        code, call, cost = code_pb2.OK, None, meter_call(arrival.request_bytes)
        with signals.span(name, labels, SpanKind.SERVER, propagate.extract(arrival.headers)) as span:
            try:
                method = self._methods[arrival.method]
                grant = self._keyring.grant_for(arrival.headers.get("authorization", ""))
                grant.require_access(arrival.method, method.access)
                is_small = arrival.request_bytes <= _QUICK_BYTES
                request = finish(arrival.request) if is_small else await in_turns(arrival.request, _UNPARSED)
                caller = Caller(_tenant(request, method, grant), deadline, getattr(request, "bypass_cache", False))
                call = Call(grant, caller, span, started, cost, arrival)
                with self.admission.admit(caller.tenant, arrival.request_bytes):
                    if (reply := await method.handle(request, call)) is not None:
                        await call.send(reply)
                return None
            except (asyncio.CancelledError, GeneratorExit):
                code = code_pb2.CANCELLED if deadline.remaining else code_pb2.DEADLINE_EXCEEDED
                raise
            except Exception as error:
                status = status_of(error)
                code = status.code
                if code in _REFUSALS:
                    log_refusal(arrival.method, arrival.peer(), status)
                return status
            finally:
                outcome = _outcome(span, code, bool(call and call.degraded))
                signals.rpc_duration.record(monotonic() - started, labels | outcome)


def log_refusal(method: str, peer: str | None, status: status_pb2.Status) -> None:
    """The log lets one of each kind through in a while, and counts the rest."""
    log.warning("refused %s from %s: %s", method, peer, status.message, extra={"topic": status.code})


def _tenant(request: Message, method: Method, grant: Grant) -> str:
    tenant = getattr(request, "tenant", None)
    if tenant is None or (not tenant and not method.needs_tenant):
        return grant.home_tenant
    grant.require_tenant(tenant)
    return checks.max_length(tenant, limits.TENANT, "tenant")


def _outcome(span: Span, code: int, degraded: bool) -> dict[str, str | bool]:
    name = code_pb2.Code.Name(code)
    outcome: dict[str, str | bool] = {signals.RPC_STATUS: name, signals.DEGRADED: degraded}
    if code in _SERVER_FAULTS:
        outcome[signals.ERROR_TYPE] = name
        signals.mark_failed(span, name)
    span.set_attributes(outcome)
    return outcome
