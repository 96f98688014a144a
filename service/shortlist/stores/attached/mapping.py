"""Reads an index that something else fills, through the fields that the configuration maps."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from shortlist.stores.engines.protocol import Fields
from shortlist.stores.engines.settings import SourceSettings
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.values.filters import SOURCE_FIELD, AllOf, AnyOf, Exists, Filter, NoneOf, OneOf, Range, Scalar
from shortlist.values.locations import Location, Place

# The most digits that any engine keeps in a number.
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,37}")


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
    if scope.places is not None:
        conditions.append(_at_places(source, scope.places))
    if scope.filter:
        conditions.append(_mapped(source, scope.filter))
    return AllOf(tuple(conditions))


def _mapped(source: SourceSettings, condition: Filter) -> Filter:
    if not isinstance(condition, OneOf | Range | Exists):
        return type(condition)(tuple(_mapped(source, part) for part in condition.filters))
    if condition.field == SOURCE_FIELD and source.source:
        return replace(condition, field=source.source)
    if condition.field not in source.metadata:
        what = quoted(condition.field) if condition.field else "the source"
        raise InvalidArgumentError(f"{what} is not among this collection's mapped metadata", field="filter")
    return condition


def _at_places(source: SourceSettings, places: Iterable[Place]) -> Filter:
    positions = defaultdict(list)
    for place in places:
        positions[place.source].append(str(place.position))
    if not (source.source and source.position):
        return AnyOf(())
    return AnyOf(
        tuple(AllOf((named(source.source, [name]), named(source.position, at))) for name, at in positions.items())
    )


def named(field: str, names: Sequence[str]) -> Filter:
    """Callers name things by text, but an index may hold an id, a tenant or a principal as a number."""
    numbers = [int(name) for name in names if _WHOLE_NUMBER.fullmatch(name)]
    return OneOf(field, (*names, *numbers))


def read_document(source: SourceSettings, row: Fields, tenant: str) -> Document | None:
    """None when it is another tenant's, whatever the engine took for a match."""
    if source.tenant and tenant not in (texts_of(row.get(source.tenant)) or [""]):
        return None

    def text(field: str | None) -> str:
        return "\n".join(texts_of(row.get(field or "")))

    def number(field: str | None) -> int | None:
        digits = text(field)
        return int(digits) if digits.isdecimal() and len(digits) < 10 else None

    return Document(
        id=text(source.id),
        text=text(source.text),
        title=text(source.title),
        source=text(source.source),
        location=Location(number(source.page) or 0, number(source.line) or 0, text(source.anchor)),
        position=number(source.position),
        metadata={field: _metadata(row[field]) for field in source.metadata if row.get(field) is not None},
        allowed_principals=tuple(texts_of(row.get(source.principals or ""))),
    )


def texts_of(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def _metadata(value: Any) -> Scalar | list[Scalar]:
    def scalar(item: Any) -> Scalar:
        return item if isinstance(item, str | float) or (isinstance(item, int) and abs(item) < 2**63) else str(item)

    return [scalar(item) for item in value if item is not None] if isinstance(value, list) else scalar(value)
