"""Loads what the first queries would otherwise go without, and then says that the server is ready."""

import asyncio
import logging

from shortlist.catalog import Catalog
from shortlist.config import Config
from shortlist.models.protocol import Model
from shortlist.pipeline.rerank_chain import RerankChain
from shortlist.pipeline.thesauri import Thesauri
from shortlist.values.collections import NO_EMBEDDER, Collection
from shortlist.values.errors import DependencyError, EmbedderMismatchError

log = logging.getLogger(__name__)

_RETRY_S = 1.0


async def warm_up(
    config: Config, catalog: Catalog, chain: RerankChain, thesauri: Thesauri, ready: asyncio.Event
) -> None:
    """Tries until the models of the configured chain and of the existing collections have all loaded.

    An engine that is down does not hold this up, since it would hold up every replica at once.
    """
    while True:
        collections = (await catalog.collections()).collections
        rerankers = chain.select("") if config.rerank.chain else []
        rerankers += [guarded for collection in collections for guarded in chain.select("", collection.language)]
        models = [guarded.reranker for guarded in rerankers] + [
            it for each in collections for it in _embedder(catalog, each)
        ]
        if all(await asyncio.gather(*map(_loads, set(models)))):
            break
        await asyncio.sleep(_RETRY_S)
    for collection in collections:
        await thesauri.prepare(collection)
    ready.set()


def _embedder(catalog: Catalog, collection: Collection) -> list[Model]:
    try:
        return [] if collection.embedder == NO_EMBEDDER else [catalog.embedder_of(collection).embedder]
    except EmbedderMismatchError as error:
        log.error("%s", error, extra={"topic": collection.name})
        return []


async def _loads(model: Model) -> bool:
    try:
        await model.warm_up()
    except DependencyError:
        return False
    return True
