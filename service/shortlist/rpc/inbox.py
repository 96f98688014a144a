"""Reads requests within the memory ceiling, although gRPC does not tell a message's size before it has been read.

A read claims room for the largest message, and a sender's next request is taken to be like its last.
"""

import asyncio
import math
from contextlib import ExitStack
from time import monotonic
from typing import Any

import grpc
from cachetools import LRUCache

from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.memory import CALL_BYTES, Claim
from shortlist.resilience.slots import FairSlots
from shortlist.values.errors import OverloadedError, SlowUploadError
from shortlist.values.limits import MIB
from shortlist.wire.encoding import BYTES_PER_BYTE

RpcContext = grpc.aio.ServicerContext[Any, Any]

_UPLOAD_S = 60
_TURN_S = 0.25
# After a large read, as a multiple of the time that it took.
_REST = 2
_QUEUES_AT_ONCE = 4


class Inbox:
    """gRPC copies a message on the event loop, so reads that may be large take turns, with a rest after each that is.

    A turn is also the time that a read gets when there is no room to claim, which lets small requests in.
    """

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._turns = FairSlots("inbox", _QUEUES_AT_ONCE, math.inf, reserved=_QUEUES_AT_ONCE - 1)
        # By connection and method.
        self._last_sizes: LRUCache[tuple[str, str], int] = LRUCache(16_384)

    async def read(self, context: RpcContext, method: str, claim: Claim) -> bytes | None:
        """None when the caller has sent no more."""
        last_size = self._last_sizes.get(sender := (context.peer(), method))
        is_likely_small = last_size is not None and last_size <= MIB
        if is_likely_small and claim.try_at_least(self._largest):
            encoded = await _read(context, has_room=True)
        else:
            claim.resize(CALL_BYTES + (BYTES_PER_BYTE + 1) * (last_size or 0))
            encoded = await self._read_in_turn(context, f"{claim.owner} {method} {is_likely_small}", claim)
        self._last_sizes[sender] = len(encoded or b"")
        return encoded

    async def _read_in_turn(self, context: RpcContext, queue: str, claim: Claim) -> bytes | None:
        # The newest first, or a small request would wait for every stalled upload before it.
        await self._turns.take(Caller(queue, NO_DEADLINE), goes_first=True)
        turn = ExitStack()
        turn.callback(self._turns.give_back, queue)
        loop, started = asyncio.get_running_loop(), monotonic()
        # A slow upload goes on without its turn.
        loop.call_later(_TURN_S, turn.close)
        with turn:
            encoded = await _read(context, has_room=claim.try_at_least(self._largest))
            if len(encoded or b"") > MIB:
                loop.call_later(_REST * min(monotonic() - started, _TURN_S), turn.pop_all().close)
        return encoded


async def _read(context: RpcContext, *, has_room: bool) -> bytes | None:
    try:
        async with asyncio.timeout(_UPLOAD_S if has_room else _TURN_S):
            encoded = await context.read()
    except TimeoutError:
        if has_room:
            raise SlowUploadError(f"the request took over {_UPLOAD_S} s to arrive") from None
        raise OverloadedError("too many large requests are arriving at once; retry shortly") from None
    return encoded if isinstance(encoded, bytes) else None
