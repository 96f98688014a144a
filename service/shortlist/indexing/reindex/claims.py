"""Changes the state of a reindex, unless someone else has changed it first."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shortlist.catalog import Catalog
from shortlist.values.collections import Collection, Reindex
from shortlist.values.errors import DependencyError, TakenAwayError


async def advance(
    catalog: Catalog, source: Collection, is_expected: Callable[[Reindex], object], **fields: Any
) -> Collection:
    """Only of the reindex that `source` shows, and not of a later one. Returns the collection as it is then."""
    journal, changed = source.reindex and source.reindex.journal, []

    def change(saved: Collection) -> Collection:
        reindex = saved.reindex
        if not reindex or reindex.journal != journal or not is_expected(reindex):
            raise TakenAwayError("the reindex has moved on")
        changed.append(replace(saved, reindex=replace(reindex, beat=reindex.beat + 1, **fields)))
        return changed[-1]

    await catalog.store_of(source).change_collection(source, change)
    return changed[-1]


def describe(error: Exception) -> str:
    return f"{error.dependency or 'a dependency'}: {error}" if isinstance(error, DependencyError) else str(error)
