"""What `shortlist check` finds wrong with an attached collection."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from shortlist.stores.attached.mapping import named, texts_of
from shortlist.stores.attached.source import Source, is_in_use
from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.engines.protocol import AttachedIndex, Fields, IndexSchema
from shortlist.stores.engines.settings import NATIVE_ID, AttachedSettings, SourceSettings
from shortlist.stores.protocol import Search
from shortlist.values.collections import Collection
from shortlist.values.documents import Scope
from shortlist.values.filters import AllOf, AnyOf, Exists

_SAMPLE = 20
_QUERY_CHARACTERS = 200


async def attachment_faults(
    settings: AttachedSettings, connections: Mapping[str, EngineConnection], dimensions: int | None
) -> list[str]:
    """Judged by each index's schema, a sample of its records, and real searches. `dimensions` are the embedder's."""
    faults, samples, indexes = [], [], []
    for mapping in settings.sources:
        source, is_dense = Source(mapping, connections[mapping.store]), mapping is settings.dense
        index = await source.connection.read("attach", partial(source.connection.attach, mapping))
        found = list(_schema_faults(mapping, index.schema, is_dense, dimensions))
        found = found or await _unused_fields(source, index)
        if not found:
            sample = await source.connection.read("get", partial(index.select, AllOf(()), _SAMPLE))
            found = await _search_faults(source, sample, index.schema, is_dense)
            samples.append([id_ for record in sample for id_ in texts_of(record.get(mapping.id))])
        indexes.append(index)
        faults += [f"{source.name}: {fault}" for fault in found]
    if settings.keyword and settings.dense and not faults:
        joined = partial(indexes[0].select, named(settings.keyword.id, samples[1]), 1)
        if not await connections[settings.keyword.store].read("get", joined):
            faults.append("the dense index's ids are not in the keyword index, so the channels cannot be joined")
    return faults


async def _unused_fields(source: Source, index: AttachedIndex) -> list[str]:
    """Without a schema, this is the only sign of a misspelt field."""
    mapping = source.settings
    wanted = mapping.fields if index.schema.types is None else [mapping.id, mapping.text or NATIVE_ID]
    return [
        f"no record has the field {field!r}"
        for field in wanted
        if field != NATIVE_ID and not await source.connection.read("get", partial(is_in_use, index, field))
    ]


async def _search_faults(source: Source, sample: list[Fields], schema: IndexSchema, is_dense: bool) -> list[str]:
    """Searches as a caller who may read a sampled record, with a filter on the metadata that it has."""
    mapping = source.settings
    for record in sample:
        tenant = next(iter(texts_of(record.get(mapping.tenant or ""))), "")
        principals = frozenset(texts_of(record.get(mapping.principals or "")))
        present = tuple(Exists(field) for field in mapping.metadata if texts_of(record.get(field)))
        scope = Scope(tenant, principals, AnyOf(present) if present else None)
        search = Search(Collection("", "", ""), scope, 1)
        if is_dense:
            found = await source.search(search, np.full(size := schema.dimensions or 1, size**-0.5, np.float32))
        else:
            found = await source.search(search, " ".join(texts_of(record.get(mapping.text or "")))[:_QUERY_CHARACTERS])
        if found:
            return []
    if not sample:
        return ["it has no records to search"]
    return [f"a {'dense' if is_dense else 'keyword'} search for its own records finds none"]


def _schema_faults(
    source: SourceSettings, schema: IndexSchema, is_dense: bool, dimensions: int | None
) -> Iterator[str]:
    for field in (*source.fields, source.tsvector):
        if field and field != NATIVE_ID and schema.types is not None and field not in schema.types:
            yield f"it has no field {field!r}"
    for field in (source.id, source.tenant, source.principals, *source.metadata):
        if field in schema.inexact_fields:
            yield f"{field!r} is analysed text, which cannot be matched exactly; map a keyword field"
    if is_dense and schema.dimensions is None:
        yield f"it has no vector field {source.vector or ''!r}"
    elif is_dense and schema.dimensions and dimensions not in (None, schema.dimensions):
        yield f"its vectors have {schema.dimensions} dimensions, but the embedder makes {dimensions}"
    if is_dense and schema.metric == "other":
        yield "its vectors are compared by a measure other than cosine, dot product or Euclidean distance"
