"""Splitting work into the calls that a provider accepts."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from shortlist.resilience.racing import abandon

T = TypeVar("T")

# Fits the 512-token window of most self-hosted models, even when the estimate is a quarter short.
SAFE_TOKENS = 384


def split_batches(sizes: Sequence[int], most_items: int, most_size: int) -> list[range]:
    """Consecutive runs within both limits; an item that is too large by itself goes alone."""
    batches, start, total = [], 0, 0
    for index, size in enumerate(sizes):
        if index > start and (index - start == most_items or total + size > most_size):
            batches.append(range(start, index))
            start, total = index, 0
        total += size
    return [*batches, range(start, len(sizes))]


async def all_or_first_error(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Runs calls side by side. The first error cancels the others and is raised as itself."""
    first, *others = calls
    if not others:
        return [await first]
    tasks = [asyncio.create_task(call) for call in (first, *others)]
    try:
        return await asyncio.gather(*tasks)
    finally:
        abandon(tasks)
