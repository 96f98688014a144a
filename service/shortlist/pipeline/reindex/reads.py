"""A read may fail because a reindex has dropped an index that this server took to be current. It is then made again."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from shortlist.pipeline.catalog import Catalog
from shortlist.resilience import budgets
from shortlist.resilience.deadline import NO_DEADLINE, Deadline
from shortlist.values.collections import Collection
from shortlist.values.errors import DependencyError, NotFoundError, Reason, RejectedError, UnavailableError

T = TypeVar("T")


async def read_through(
    catalog: Catalog, name: str, read: Callable[[Collection], Awaitable[T]], field: str = "collection"
) -> T:
    collection = await catalog.find(name, field)
    try:
        return await read(collection)
    except Exception as error:
        if not (successor := await successor_after(error, catalog, collection)):
            raise
    return await read(successor)


async def successor_after(
    error: Exception, catalog: Catalog, collection: Collection, deadline: Deadline = NO_DEADLINE
) -> Collection | None:
    """A missing index fails at once, so a store that was merely slow is not asked again."""
    if isinstance(error, DependencyError) and error.reason in (Reason.TIMEOUT, Reason.DEADLINE, Reason.CIRCUIT_OPEN):
        return None
    if isinstance(error, NotFoundError | DependencyError | UnavailableError | RejectedError):
        with suppress(NotFoundError, DependencyError, TimeoutError):
            async with asyncio.timeout(budgets.successor_budget(deadline.remaining)):
                now = await catalog.find_again(collection)
            return now if now.uid != collection.uid else None
    return None
