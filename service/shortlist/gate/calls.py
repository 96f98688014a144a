"""The gate that every call passes, whatever carried it: span, key, memory, admission, deadline and status."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from time import monotonic
from typing import Any, Protocol

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from opentelemetry import propagate
from opentelemetry.trace import Span, SpanKind

from shortlist.gate.auth import Access, Grant, Keyring
from shortlist.gate.settings import ServerSettings
from shortlist.resilience.admission import Admission, LoopQueue
from shortlist.resilience.deadline import Caller, Deadline
from shortlist.resilience.memory import CALL_BYTES, Claim, Memory, current_claim
from shortlist.resilience.work import Account, compute, current_account, has_costly_calls, in_thread
from shortlist.telemetry import signals
from shortlist.values import limits
from shortlist.values.checkpoints import QUICK_SIZE
from shortlist.values.errors import ReplyTooLargeError
from shortlist.wire import checks
from shortlist.wire.status import status_of

log = logging.getLogger(__name__)

_SERVER_FAULTS = {code_pb2.UNKNOWN, code_pb2.DEADLINE_EXCEEDED, code_pb2.INTERNAL, code_pb2.UNAVAILABLE}
_UPLOADS_AT_ONCE = 256
_REFUSALS = {code_pb2.UNAUTHENTICATED, code_pb2.PERMISSION_DENIED}


class Arrival(Protocol):
    """A call as a transport hands it over, before any of its request has been read."""

    system: str
    method: str
    headers: dict[str, str]

    def peer(self) -> str | None: ...

    async def receive(self, claim: Claim) -> bytes:
        """Claims room for the bytes before it reads them."""

    async def more_content(self, claim: Claim) -> bytes | None:
        """The next bytes of an upload, after those in its request. None at the end."""

    def seconds_left(self) -> float | None:
        """Once the request has been received."""

    def parsed_size(self, encoded: bytes) -> int:
        """A forecast of the memory that the request will take."""

    def parse(self, encoded: bytes, grant: Grant) -> Message: ...

    async def send(self, message: Message, size: int, claim: Claim) -> None:
        """Takes the reply, or each part of a streamed one. Its `size` is that as protobuf."""


@dataclass(slots=True)
class Call:
    """What a service's method knows of its call."""

    grant: Grant
    caller: Caller
    span: Span
    started: float
    arrival: Arrival
    claim: Claim
    largest_reply: int
    degraded: bool = False

    async def send(self, message: Message) -> None:
        if (size := message.ByteSize()) > self.largest_reply:
            raise ReplyTooLargeError(
                f"the reply is over {self.largest_reply // limits.MIB} MiB; ask for less at a time"
            )
        await self.arrival.send(message, size, self.claim)


@dataclass(frozen=True, slots=True)
class Method:
    """The key must cover the request's tenant, unless that is empty and `needs_tenant` is false.

    Uploads wait long for their turn, so only so many of the service's places may go to them.
    """

    handle: Callable[[Any, Call], Awaitable[Message | None]]
    access: Access
    needs_tenant: bool = True
    is_upload: bool = False


class Service(Protocol):
    descriptor: ServiceDescriptor

    def methods(self) -> Mapping[str, Method]: ...


class Limits:
    """What the calls of every service share."""

    def __init__(self, settings: ServerSettings) -> None:
        self.message_bytes = settings.message_bytes
        self.memory = Memory(settings.max_memory_mib * limits.MIB)
        self.queue = LoopQueue()


class Gate:
    """The way into one service. Each has its own admission, so a bulk ingest cannot take the places of queries."""

    def __init__(self, service: Service, keyring: Keyring, admission: Admission, shared: Limits) -> None:
        self.descriptor = service.descriptor
        self.admission = admission
        self.limits = shared
        self._methods = service.methods()
        self._uploads = Admission(_UPLOADS_AT_ONCE)
        self._keyring = keyring
        self._name = service.descriptor.full_name

    async def serve(self, arrival: Arrival, claim: Claim) -> status_pb2.Status | None:
        """None on success. Errors are returned, not raised: a traceback would keep the request in memory.

        The transport releases the `claim` once it has sent the reply.
        """
        started, name = monotonic(), f"{self._name}/{arrival.method}"
        labels: dict[str, str | bool] = {signals.RPC_SYSTEM: arrival.system, signals.RPC_METHOD: name}
        code, call = code_pb2.OK, None
        with signals.span(name, labels, SpanKind.SERVER, propagate.extract(arrival.headers)) as span:
            try:
                method = self._methods[arrival.method]
                grant = self._keyring.grant_for(arrival.headers.get("authorization", ""))
                grant.require_access(arrival.method, method.access)
                request = await self._read(arrival, grant, claim)
                _require_collections(request, grant)
                tenant, deadline = _tenant(request, method, grant), self._deadline(arrival)
                with self.admission.admit(tenant), self._uploads.admit(tenant) if method.is_upload else nullcontext():
                    is_hurried = await self.limits.queue.wait_turn(self._charge_to(tenant, claim), deadline)
                    caller = Caller(tenant, deadline, getattr(request, "bypass_cache", False), is_hurried)
                    call = Call(grant, caller, span, started, arrival, claim, self.limits.message_bytes)
                    if (reply := await method.handle(request, call)) is not None:
                        await call.send(reply)
                return None
            except asyncio.CancelledError, GeneratorExit:
                is_late = call and not call.caller.deadline.remaining
                code = code_pb2.DEADLINE_EXCEEDED if is_late else code_pb2.CANCELLED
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

    async def _read(self, arrival: Arrival, grant: Grant, claim: Claim) -> Message:
        # The tenant is not known until the request is parsed.
        claim.assign(f"unread {grant.home_tenant}")
        current_claim.set(claim)
        current_account.set(Account(claim.owner))
        with self.limits.queue.arriving():
            encoded = await arrival.receive(claim)
        if len(encoded) <= QUICK_SIZE:
            claim.resize(CALL_BYTES + arrival.parsed_size(encoded))
            return await compute(arrival.parse, encoded, grant)
        if len(encoded) > limits.MIB:
            current_account.get().expect_costly()
        claim.resize(CALL_BYTES + await in_thread(arrival.parsed_size, encoded))
        return await in_thread(arrival.parse, encoded, grant)

    def _deadline(self, arrival: Arrival) -> Deadline:
        is_busy = has_costly_calls() or self.admission.is_crowded or self.limits.memory.is_tight
        return Deadline.for_reply_within(arrival.seconds_left(), is_busy=is_busy)

    def _charge_to(self, tenant: str, claim: Claim) -> str:
        """Returns the owner: a tenant's writes and its queries each have a share of their own."""
        current_account.get().assign(owner := f"{self._name} {tenant}")
        claim.assign(owner)
        return owner


def log_refusal(method: str, peer: str | None, status: status_pb2.Status) -> None:
    """The log lets one of each kind through in a while, and counts the rest."""
    log.warning("refused %s from %s: %s", method, peer, status.message, extra={"topic": status.code})


def _require_collections(request: Message, grant: Grant) -> None:
    """Here and not in each method, so that a new method cannot forget it. It comes before any lookup."""
    if grant.collections is not None:
        for field in ("collection", "name"):
            if name := getattr(request, field, ""):
                grant.require_collection(name, field)
        checks.max_items(others := getattr(request, "collections", ()), limits.SEARCHED_COLLECTIONS, "collections")
        for name in others:
            grant.require_collection(name, "collections")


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
