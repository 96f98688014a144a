"""How a collection's settings are saved, the same in every store. Part of the stored format."""

import dataclasses

import orjson

from shortlist.values.collections import Collection, Fusion, RankingSettings
from shortlist.values.errors import InvalidArgumentError, NotFoundError, quoted


def collection_to_json(collection: Collection) -> str:
    record = dataclasses.asdict(collection)
    # What the store is called is up to each server's configuration.
    del record["store"]
    return orjson.dumps(record).decode()


def collection_from_json(saved: str, store: str) -> Collection:
    record = orjson.loads(saved)
    ranking = record.pop("ranking")
    return Collection(
        **record, store=store, ranking=RankingSettings(**ranking | {"fusion": Fusion(**ranking["fusion"])})
    )


def still_current(saved: Collection | None, used: Collection) -> Collection:
    """Catches a collection that was deleted, or given its dimensions, while a request was on its way."""
    if saved is None or saved.uid != used.uid:
        raise NotFoundError(f"{quoted(used.name)} was deleted", field="collection")
    if saved.dimensions and used.dimensions and saved.dimensions != used.dimensions:
        raise InvalidArgumentError(f"vectors must have {saved.dimensions} dimensions", field="documents")
    return saved
