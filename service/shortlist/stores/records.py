"""How collections and documents are saved, the same in every store. Part of the stored format."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from shortlist.values.boosts import Boosts, Recency, ValueBoost
from shortlist.values.collections import (
    AccessHistory,
    Calibration,
    Collection,
    Fusion,
    RankingSettings,
    Reindex,
    first_reranker,
)
from shortlist.values.documents import Document, saved_content
from shortlist.values.errors import InvalidArgumentError, NotFoundError, quoted
from shortlist.values.locations import Location
from shortlist.values.vectors import Vector

_STORED_FLOAT = "<f4"
_NOT_AS_JSON_HAS_THEM: dict[str, Callable[[Any], object]] = {
    "allowed_principals": tuple,
    "aliases": tuple,
    "location": lambda fields: Location(**fields),
}


def document_to_json(document: Document) -> str:
    """All but its id and vector."""
    return orjson.dumps(saved_content(document), option=orjson.OPT_SORT_KEYS).decode()


def document_from_json(id_: str, saved: str, vector: Vector | None) -> Document:
    fields = orjson.loads(saved)
    for name in fields.keys() & _NOT_AS_JSON_HAS_THEM:
        fields[name] = _NOT_AS_JSON_HAS_THEM[name](fields[name])
    return Document(id_, fields.pop("text", ""), vector=vector, **fields)


def pack_vector(vector: Vector) -> bytes:
    return vector.astype(_STORED_FLOAT, copy=False).tobytes()


def unpack_vector(packed: bytes) -> Vector:
    return np.frombuffer(packed, _STORED_FLOAT)


def collection_to_json(collection: Collection) -> str:
    record = dataclasses.asdict(collection)
    # What the store is called is up to each server's configuration, and a saved collection has every channel.
    del record["store"], record["channels"], record["is_unsaved"]
    return orjson.dumps(record).decode()


def collection_from_json(saved: str, store: str, chain: Sequence[str] | None) -> Collection:
    """Before format 3, a threshold or prior could be saved for whichever reranker headed the `chain`."""
    record = orjson.loads(saved)
    ranking = record.pop("ranking")
    unnamed = Calibration(ranking.pop("prior", None), ranking.pop("min_rerank_score", None))
    ranking["fusion"] = Fusion(**ranking["fusion"])
    # Format 1 has none of these.
    record.setdefault("analysis", 1)
    ranking["rerankers"] = {name: Calibration(**fields) for name, fields in ranking.get("rerankers", {}).items()}
    ranking["synonyms"] = tuple(map(tuple, ranking.get("synonyms", ())))
    if boosts := ranking.get("boosts"):
        values = tuple(ValueBoost(**fields) for fields in boosts["values"])
        ranking["boosts"] = Boosts(boosts["recency"] and Recency(**boosts["recency"]), values)
    if reindex := record.get("reindex"):
        record["reindex"] = Reindex(**reindex | {"abandoned": tuple(reindex["abandoned"])})
    if history := record.get("access_history"):
        record["access_history"] = AccessHistory(**history)
    settings = RankingSettings(**ranking).calibrated(first_reranker(chain, record["language"]), unnamed)
    return Collection(**record, store=store, ranking=settings, is_unsaved=unnamed != Calibration())


def known_as(name: str, by_key: Mapping[str, Collection]) -> Collection | None:
    if (first := by_key.get(name)) and not first.lineage:
        return first
    return next((other for other in list(by_key.values()) if other.name == name and other.state != "hidden"), None)


def still_current(saved: Collection | None, used: Collection) -> Collection:
    """Catches a collection that was deleted, or given its dimensions, while a request was on its way."""
    if saved is None or saved.uid != used.uid:
        raise NotFoundError(f"{quoted(used.name)} was deleted", field="collection")
    if saved.dimensions and used.dimensions and saved.dimensions != used.dimensions:
        raise InvalidArgumentError(f"vectors must have {saved.dimensions} dimensions", field="documents")
    return saved
