"""Puts the parts together."""

from functools import partial

from shortlist.stores.engines.postgres.attached import attach
from shortlist.stores.engines.postgres.client import PostgresClient
from shortlist.stores.engines.postgres.owned import OwnedTables
from shortlist.stores.engines.protocol import Engine
from shortlist.stores.engines.settings import EngineSettings


def open_engine(settings: EngineSettings) -> Engine:
    client = PostgresClient(settings)
    return Engine(client, OwnedTables(client, settings.prefix), partial(attach, client))
