"""Brings the collections of earlier releases up to date, once, as the server comes to see them."""

import asyncio
import logging

from shortlist.catalog import Catalog
from shortlist.indexing.reindex.reindexer import Reindexer
from shortlist.values.collections import ANALYSIS, Collection
from shortlist.values.errors import DependencyError, ShortlistError

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.5


async def migrate(catalog: Catalog, reindexer: Reindexer) -> None:
    """Runs for as long as the server does. Each server begins a collection's reindex only once."""
    rebuilt: set[str] = set()
    while True:
        for collection in catalog.last_seen():
            try:
                if collection.is_unsaved:
                    await catalog.store_of(collection).change_collection(collection, lambda saved: saved)
                    log.info("the threshold and prior of %s are now saved under their reranker's name", collection.name)
                elif _has_old_terms(catalog, collection) and collection.uid not in rebuilt:
                    await reindexer.rebuild(collection)
                    rebuilt.add(collection.uid)
            except (DependencyError, ShortlistError) as error:
                log.warning("cannot migrate %s yet: %s", collection.name, error, extra={"topic": collection.uid})
        await asyncio.sleep(_LOOK_EVERY_S)


def _has_old_terms(catalog: Catalog, collection: Collection) -> bool:
    is_at_rest = collection.state == "open" and not collection.reindex
    return collection.analysis < ANALYSIS and is_at_rest and not catalog.store_of(collection).in_process
