"""Reads an index that something else fills, through the fields that the configuration maps."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from shortlist.stores.engines.engine import Index, Row, Shape
from shortlist.stores.engines.link import Link
from shortlist.stores.engines.settings import NATIVE_ID, AttachedSettings, SourceSettings
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.values.filters import AllOf, AnyOf, Exists, Filter, NoneOf, OneOf, Scalar, leaves_of

_SAMPLE = 20


def index_of(source: SourceSettings) -> Index:
    return Index(source.index, source)


def scope_filter(source: SourceSettings, scope: Scope) -> Filter:
    """Refuses a scope that the mapping cannot enforce."""
    if scope.tenant and not source.tenant:
        raise InvalidArgumentError("cannot be enforced: this attached collection maps no tenant field", field="tenant")
    if scope.principals and not source.principals:
        raise InvalidArgumentError(
            "cannot be enforced: this attached collection maps no such field", field="principals"
        )
    conditions: list[Filter] = []
    if source.tenant:
        own = named(source.tenant, [scope.tenant])
        conditions.append(own if scope.tenant else AnyOf((own, NoneOf((Exists(source.tenant),)))))
    if source.principals and scope.principals is not None:
        unrestricted = NoneOf((Exists(source.principals),))
        conditions.append(AnyOf((named(source.principals, sorted(scope.principals)), unrestricted)))
    if scope.filter:
        for field in (leaf.field for leaf in leaves_of(scope.filter)):
            if field not in source.metadata:
                raise InvalidArgumentError(
                    f"{quoted(field)} is not among this collection's mapped metadata", field="filter"
                )
        conditions.append(scope.filter)
    return AllOf(tuple(conditions))


def named(field: str, names: Sequence[str]) -> Filter:
    """Callers name things by text, but an index may hold an id, a tenant or a principal as a number."""
    numbers = [int(name) for name in names if name.isdecimal() and len(name) < 19 and str(int(name)) == name]
    return OneOf(field, (*names, *numbers))


def read_document(source: SourceSettings, row: Row, tenant: str) -> Document | None:
    """None when it is another tenant's, whatever the engine took for a match."""
    if source.tenant and tenant not in (_texts(row.get(source.tenant)) or [""]):
        return None

    def text(field: str | None) -> str:
        return "\n".join(_texts(row.get(field or "")))

    return Document(
        id=text(source.id),
        text=text(source.text),
        title=text(source.title),
        source=text(source.source),
        metadata={field: _metadata(row[field]) for field in source.metadata if row.get(field) is not None},
        allowed_principals=tuple(_texts(row.get(source.principals or ""))),
    )


async def mapping_faults(settings: AttachedSettings, links: Mapping[str, Link], dimensions: int | None) -> list[str]:
    """What is wrong with the mapping, judged by each index's schema and a sample of its records."""
    faults, samples = [], []
    for source in settings.sources:
        link, index = links[source.store], index_of(source)
        shape = await link.read("shape", partial(link.engine.shape, index))
        found = list(_schema_faults(source, shape, source is settings.dense, dimensions))
        if not found:
            rows = await link.read("get", partial(link.engine.select, index, AllOf(()), source.fields, _SAMPLE))
            samples.append([str(row.get(source.id)) for row in rows])
            # Without a schema, a misspelt principals field would make everything public.
            wanted = source.fields if shape.types is None else [source.id, source.text]
            for field in filter(None, wanted):
                is_native = field == NATIVE_ID
                if not is_native and not await link.read("count", partial(link.engine.count, index, Exists(field))):
                    found.append(f"no record has the field {field!r}")
        faults += [f"{source.store}/{source.index}: {fault}" for fault in found]
    if len(samples) == 2 and samples[1] and not faults:
        first = settings.sources[0]
        link = links[first.store]
        if not await link.read("count", partial(link.engine.count, index_of(first), named(first.id, samples[1]))):
            faults.append("the dense index's ids are not in the keyword index, so the channels cannot be joined")
    return faults


def _schema_faults(source: SourceSettings, shape: Shape, is_dense: bool, dimensions: int | None) -> Iterator[str]:
    for field in (*source.fields, source.tsvector):
        if field and field != NATIVE_ID and shape.types is not None and field not in shape.types:
            yield f"it has no field {field!r}"
    for field in (source.id, source.tenant, source.principals, *source.metadata):
        if field in shape.inexact_fields:
            yield f"{field!r} is analysed text, which cannot be matched exactly; map a keyword field"
    if is_dense and shape.dimensions is None:
        yield f"it has no vector field {source.vector or ''!r}"
    elif is_dense and dimensions not in (None, shape.dimensions):
        yield f"its vectors have {shape.dimensions} dimensions, but the embedder makes {dimensions}"
    if is_dense and shape.metric == "other":
        yield "its vectors are compared by a measure other than cosine, dot product or Euclidean distance"


def _texts(value: Any) -> list[str]:
    return [str(each) for each in (value if isinstance(value, list) else [value]) if each is not None]


def _metadata(value: Any) -> Scalar | list[Scalar]:
    def scalar(each: Any) -> Scalar:
        return each if isinstance(each, str | float) or (isinstance(each, int) and abs(each) < 2**63) else str(each)

    return [scalar(each) for each in value if each is not None] if isinstance(value, list) else scalar(value)
