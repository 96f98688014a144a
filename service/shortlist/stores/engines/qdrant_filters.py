"""Filters in Qdrant's terms.

Qdrant's ranges are over doubles only. To order int64 and text exactly, a facet term's sortable key is stored cut into
chunks that each fit a double, and a range compares those in turn.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from qdrant_client import models

from shortlist.stores.engines.engine import KEY, Index
from shortlist.stores.engines.settings import NATIVE_ID
from shortlist.stores.facets import FIELD_TERM_LENGTH
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.filters import AllOf, AnyOf, Bound, Exists, Filter, OneOf, Range, Scalar

ORDERED = "ordered"
ORDERED_FIELD = "f"

_KEY_STARTS = FIELD_TERM_LENGTH + 1
# In base 17, where 0 stands for "no more digits". Twelve such digits are below 2**53.
_CHUNK = 12
_SHIFT = str.maketrans("0123456789abcdef", "123456789abcdefg")
_EVERYTHING = models.Filter()
_NOTHING = models.Filter(must=[models.HasIdCondition(has_id=[])])


def ordered_payload(facets: Sequence[str]) -> list[dict[str, Any]]:
    values = [term for term in facets if term[0] == "f" and len(term) >= _KEY_STARTS]
    return [{ORDERED_FIELD: term[:_KEY_STARTS], **dict(_chunks(term))} for term in values]


def translate(index: Index, condition: Filter) -> models.Filter:
    match condition:
        case OneOf(field, values) if field == (NATIVE_ID if index.mapping else KEY):
            return models.Filter(must=[models.HasIdCondition(has_id=_point_ids(values))])
        case OneOf(field, values):
            return _one_of(field, values)
        case Exists(field):
            return models.Filter(must_not=[models.IsEmptyCondition(is_empty=models.PayloadField(key=field))])
        case Range(_, Bound(str(start)), Bound(str(stop))) if not index.mapping:
            return _term_range(start, stop)
        case Range():
            return _native_range(condition)
    parts: list[Any] = [translate(index, part) for part in condition.filters]
    if not parts:
        return _NOTHING if isinstance(condition, AnyOf) else _EVERYTHING
    if isinstance(condition, AnyOf):
        return models.Filter(should=parts)
    return models.Filter(must=parts) if isinstance(condition, AllOf) else models.Filter(must_not=parts)


def _point_ids(values: Sequence[Scalar]) -> list[Any]:
    ids: list[int | str] = [value for value in values if isinstance(value, int)]
    for value in values:
        with suppress(ValueError):
            ids.append(str(UUID(str(value))))
    return ids


def _one_of(field: str, values: Sequence[Scalar]) -> models.Filter:
    tests: list[dict[str, Any]] = [
        {"match": models.MatchValue(value=each)} for each in values if isinstance(each, bool)
    ]
    tests += [{"range": models.Range(gte=each, lte=each)} for each in values if isinstance(each, float)]
    for kind in (str, int):
        same_kind: list[Any] = [each for each in values if type(each) is kind]
        tests += [{"match": models.MatchAny(any=same_kind)}] if same_kind else []
    return models.Filter(should=[models.FieldCondition(key=field, **test) for test in tests]) if tests else _NOTHING


def _native_range(condition: Range) -> models.Filter:
    sides = (("gt", condition.lower), ("lt", condition.upper))
    bounds: dict[str, Any] = {side + "e" * bound.inclusive: bound.value for side, bound in sides if bound}
    try:
        bounded = models.DatetimeRange(**bounds) if condition.kind == "text" else models.Range(**bounds)
    except ValueError:
        raise InvalidArgumentError("Qdrant can only order text that is a date or a time", field="filter") from None
    return models.Filter(must=[models.FieldCondition(key=condition.field, range=bounded)])


def _term_range(start: str, stop: str) -> models.Filter:
    same_field = models.FieldCondition(key=ORDERED_FIELD, match=models.MatchValue(value=start[:_KEY_STARTS]))
    has_no_end = stop.endswith("z")
    within = models.Filter(must=[same_field, _at_least(start)], must_not=None if has_no_end else [_at_least(stop)])
    return models.Filter(must=[models.NestedCondition(nested=models.Nested(key=ORDERED, filter=within))])


def _at_least(term: str) -> models.Filter:
    chunks = _chunks(term)
    equal: list[Any] = [
        models.FieldCondition(key=key, range=models.Range(gte=value, lte=value)) for key, value in chunks
    ]
    greater = [models.FieldCondition(key=key, range=models.Range(gt=value)) for key, value in chunks]
    ways: list[Any] = [models.Filter(must=[*equal[:at], each]) for at, each in enumerate(greater)]
    return models.Filter(should=[*ways, models.Filter(must=equal)]) if chunks else _EVERYTHING


def _chunks(term: str) -> list[tuple[str, int]]:
    digits = term[_KEY_STARTS:].translate(_SHIFT)
    return [
        (f"c{at // _CHUNK}", int(digits[at : at + _CHUNK].ljust(_CHUNK, "0"), 17))
        for at in range(0, len(digits), _CHUNK)
    ]
