"""Makes several calls at once, and leaves none running."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any

from shortlist.values.errors import DependencyError


@asynccontextmanager
async def as_they_come[T](calls: Iterable[Coroutine[Any, Any, T]]) -> AsyncIterator[AsyncIterator[T]]:
    """Leaving the block cancels the rest. A failure is raised only after every other answer has been seen."""
    tasks = [asyncio.create_task(call) for call in calls]

    async def answers() -> AsyncIterator[T]:
        failure, waiting = None, set(tasks)
        while waiting:
            done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            for task in sorted(done, key=tasks.index):
                try:
                    yield task.result()
                except DependencyError as error:
                    failure = error
        if failure:
            raise failure

    try:
        yield answers()
    finally:
        abandon(tasks)


async def all_or_first_error[T](calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Runs calls side by side. The first error cancels the others and is raised as itself."""
    calls = list(calls)
    if len(calls) <= 1:
        return [await call for call in calls]
    tasks = list(map(asyncio.create_task, calls))
    try:
        return await asyncio.gather(*tasks)
    finally:
        abandon(tasks)


def abandon(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancels those still running, and marks the errors of the others as seen."""
    for task in tasks:
        if not task.cancel() and not task.cancelled():
            task.exception()


async def uninterrupted[T](call: Coroutine[Any, Any, T]) -> T:
    """A cancellation takes effect only once the call has ended."""
    task = asyncio.create_task(call)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        abandon([task])
        raise
