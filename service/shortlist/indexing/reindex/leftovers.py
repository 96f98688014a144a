"""Drops what a reindex no longer needs."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from shortlist.catalog import Catalog
from shortlist.indexing.reindex.claims import advance
from shortlist.values.collections import Collection
from shortlist.values.errors import NotFoundError, TakenAwayError


async def cancel(catalog: Catalog, source: Collection) -> bool:
    """False when there is nothing to cancel."""
    try:
        source = await advance(catalog, source, lambda reindex: reindex.phase != "switched", phase="cancelled")
    except TakenAwayError, NotFoundError:
        return False
    assert source.reindex is not None
    journal = source.reindex.journal
    for uid in source.reindex.parts:
        if part := await catalog.look_for(partial(_has_uid, uid)):
            await drop(catalog, part)

    def clear(saved: Collection) -> Collection:
        return replace(saved, reindex=None) if saved.reindex and saved.reindex.journal == journal else saved

    await catalog.store_of(source).change_collection(source, clear)
    return True


def is_claimed(catalog: Catalog, hidden: Collection) -> bool:
    return any(other.reindex and hidden.uid in other.reindex.parts for other in catalog.last_seen())


async def drop_if_orphaned(catalog: Catalog, hidden: Collection) -> bool:
    """A part is claimed before it is made, so one that is seen first and then found unclaimed is not needed.

    But its claim may be in a store that this server lacks, unless it can see the collection itself.
    """
    store = catalog.store_of(hidden)
    listing = await catalog.collections()
    is_line_seen = any(other.line == hidden.line for other in listing.collections)
    if listing.unreachable_stores or is_claimed(catalog, hidden) or not is_line_seen:
        return False
    if (now := await store.saved(hidden)) and now.state == "hidden":
        await drop(catalog, now)
    return True


async def drop(catalog: Catalog, collection: Collection) -> None:
    with suppress(NotFoundError):
        await catalog.store_of(collection).delete_collection(collection)


def _has_uid(uid: str, collection: Collection) -> bool:
    return collection.uid == uid
