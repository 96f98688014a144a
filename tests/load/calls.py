"""Calls at a fixed rate, each with a deadline, whatever has become of the earlier ones."""

import asyncio
from time import monotonic
from typing import NamedTuple

import grpc

DEADLINE_S = 0.5


class Outcome(NamedTuple):
    """`response` is None unless it came in time."""

    started: float
    seconds: float
    response: object
    is_refused: bool


async def timed_call(method, request, timeout=DEADLINE_S):
    started, response, is_refused = monotonic(), None, False
    try:
        response = await method(request, timeout=timeout)
    except grpc.RpcError as error:
        is_refused = error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    seconds = monotonic() - started
    return Outcome(started, seconds, response if seconds <= timeout else None, is_refused)


async def at_fixed_rate(method, requests, rate, count, timeout=DEADLINE_S):
    start, calls = monotonic(), []
    for number in range(count):
        await asyncio.sleep(start + number / rate - monotonic())
        calls.append(asyncio.create_task(timed_call(method, requests[number % len(requests)], timeout)))
    return [await call for call in calls]
