"""Puts the parts together."""

from functools import partial

from shortlist.stores.engines.protocol import Engine
from shortlist.stores.engines.qdrant.attached import attach
from shortlist.stores.engines.qdrant.client import QdrantClient
from shortlist.stores.engines.qdrant.owned import OwnedCollections
from shortlist.stores.engines.settings import EngineSettings


def open_engine(settings: EngineSettings) -> Engine:
    client = QdrantClient(settings)
    return Engine(client, OwnedCollections(client, settings.prefix), partial(attach, client))
