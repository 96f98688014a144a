"""Makes a write so that no reindex can lose it, whichever server runs that."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic

from shortlist.catalog import Catalog
from shortlist.indexing.reindex.journal import Journal
from shortlist.values.collections import Collection
from shortlist.values.errors import DependencyError, NotFoundError, Reason

_POLL_S = 0.1
_LONGEST_WAIT_S = 90


async def write_through[T](
    catalog: Catalog,
    collection: Collection,
    write: Callable[[Collection], Awaitable[T]],
    changed: Sequence[tuple[str, Sequence[str]]] = (),
    *,
    is_delete: bool = False,
) -> T:
    """`write` changes the ids that `changed` has by tenant, and is made again in a successor that may lack it."""
    note = partial(_note, catalog, changed, is_delete)

    async def attempt(addressed: Collection) -> tuple[Collection, T]:
        writable = await once_writable(catalog, addressed)
        # Before as well as after, for a write that lands but whose caller or server does not last.
        await note(writable)
        return writable, await write(writable)

    while True:
        written, result = await catalog.following(collection, attempt)
        collection = await _once_noted(catalog, written, note)
        if collection.uid == written.uid:
            return result


async def once_writable(catalog: Catalog, collection: Collection) -> Collection:
    give_up_at = monotonic() + _LONGEST_WAIT_S
    while collection.phase == "switching" or collection.state != "open":
        if monotonic() > give_up_at:
            raise DependencyError(
                Reason.LOADING,
                "a reindex is slow to drop the old index: is its store down, or an export reading it?",
            )
        await asyncio.sleep(_POLL_S)
        collection = await catalog.find_again(collection)
    return collection


async def _once_noted(
    catalog: Catalog, written: Collection, note: Callable[[Collection], Awaitable[None]]
) -> Collection:
    """The collection that was written, once any reindex is sure to copy the write; or else its successor.

    A reindex that starts after this look will list the write. One that is still copying after the note will read that.
    """
    now = await once_writable(catalog, await catalog.find_again(written))
    while now.uid == written.uid and now.phase == "copying":
        await note(now)
        after = await catalog.find_again(now)
        if after.phase == "copying" and _journal_of(after) == _journal_of(now):
            break
        now = await once_writable(catalog, after)
    return now


async def _note(
    catalog: Catalog, changed: Sequence[tuple[str, Sequence[str]]], is_delete: bool, collection: Collection
) -> None:
    if collection.phase == "copying":
        try:
            for tenant, ids in changed:
                await Journal(catalog.store_of(collection), collection).note(tenant, ids, is_delete=is_delete)
        except NotFoundError, DependencyError:
            # The journal goes when its reindex ends, and is then not needed.
            now = await catalog.find_again(collection)
            if now.phase in ("copying", "switching") and _journal_of(now) == _journal_of(collection):
                raise


def _journal_of(collection: Collection) -> str:
    return collection.reindex.journal if collection.reindex else ""
