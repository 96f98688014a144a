"""Filters in Qdrant's terms."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from qdrant_client import models

from shortlist.values import limits
from shortlist.values.filters import AllOf, AnyOf, Exists, Filter, OneOf, Range, Scalar

_NOTHING = models.Filter(must=[models.HasIdCondition(has_id=[])])
_POINT_NUMBERS = range(2**64)


def translate(condition: Filter, id_field: str, translate_range: Callable[[Range], models.Filter]) -> models.Filter:
    """`id_field` stands for a point's own id."""
    match condition:
        case OneOf(field, values) if field == id_field:
            return models.Filter(must=[models.HasIdCondition(has_id=_point_ids(values))])
        case OneOf(field, values):
            return _one_of(field, values)
        case Exists(field):
            return models.Filter(must_not=[models.IsEmptyCondition(is_empty=models.PayloadField(key=field))])
        case Range():
            return translate_range(condition)
    parts: list[Any] = [translate(part, id_field, translate_range) for part in condition.filters]
    if not parts:
        return _NOTHING if isinstance(condition, AnyOf) else models.Filter()
    if isinstance(condition, AnyOf):
        return models.Filter(should=parts)
    return models.Filter(must=parts) if isinstance(condition, AllOf) else models.Filter(must_not=parts)


def _point_ids(values: Sequence[Scalar]) -> list[Any]:
    ids: list[int | str] = [value for value in values if isinstance(value, int) and value in _POINT_NUMBERS]
    for value in values:
        with suppress(ValueError):
            ids.append(str(UUID(str(value))))
    return ids


def _one_of(field: str, values: Sequence[Scalar]) -> models.Filter:
    texts = [value for value in values if isinstance(value, str)]
    integers = [value for value in values if type(value) is int and value in limits.INT64]
    tests: list[dict[str, Any]] = [{"match": models.MatchAny(any=listed)} for listed in (texts, integers) if listed]
    tests += [{"match": models.MatchValue(value=value)} for value in values if isinstance(value, bool)]
    tests += [{"range": models.Range(gte=value, lte=value)} for value in values if isinstance(value, float)]
    return models.Filter(should=[models.FieldCondition(key=field, **test) for test in tests]) if tests else _NOTHING
