"""The trial that `shortlist check` gives an engine: a collection's whole life."""

import uuid

import numpy as np

from shortlist.stores.protocol import Search, Writable
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.filters import Bound, Range


async def trial_faults(store: Writable, store_name: str) -> list[str]:
    """Creates a collection, writes to it, searches it within a scope, and deletes it."""
    uid = uuid.uuid4().hex
    collection = Collection(f"check-{uid[:8]}", uid, store_name, dimensions=2)
    vector = np.array([0.6, 0.8], np.float32)
    documents = [
        Document(reader, "退款 refund", metadata={"year": 2024}, allowed_principals=(reader,), vector=vector)
        for reader in ("permitted", "forbidden")
    ]
    scope = Scope("check", frozenset({"permitted"}), Range("year", Bound(2020, inclusive=True), None))
    search = Search(collection, scope, len(documents))
    await store.create_collection(collection)
    try:
        await store.upsert(collection, scope.tenant, documents)
        found = {
            "a keyword search": [id_ for id_, _ in await store.search_keyword(search, "退款")],
            "a dense search": [id_ for id_, _ in await store.search_dense(search, vector)],
            "a read": [document.id for document in (await store.get(search, ["permitted"])).documents],
        }
    finally:
        await store.delete_collection(collection)
    return [
        f"{call} did not return just what was written for it" for call, ids in found.items() if ids != ["permitted"]
    ]
