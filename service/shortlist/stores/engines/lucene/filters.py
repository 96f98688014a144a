"""Filters in the query DSL."""

from collections.abc import Mapping
from types import MappingProxyType

from shortlist.stores.engines.lucene.client import Json
from shortlist.stores.engines.protocol import named_bounds
from shortlist.values import limits
from shortlist.values.filters import AllOf, AnyOf, Exists, Filter, OneOf, Range, Scalar

_ALL_KEYWORDS: Mapping[str, str] = MappingProxyType({})
_INTEGER_RANGES = {
    "byte": range(-(2**7), 2**7),
    "short": range(-(2**15), 2**15),
    "integer": range(-(2**31), 2**31),
    "long": limits.INT64,
    "unsigned_long": range(2**64),
}
_NUMERIC_TYPES = {*_INTEGER_RANGES, "double", "float", "half_float", "scaled_float"}


def translate(condition: Filter, types: Mapping[str, str] = _ALL_KEYWORDS) -> Json:
    """`types` has each field's type in the mapping."""
    match condition:
        case OneOf(field, values):
            return {"terms": {field: [value for value in values if _can_hold(types.get(field, ""), value)]}}
        case Exists(field):
            return {"exists": {"field": field}}
        case Range(field):
            bounds = named_bounds(condition)
            is_comparable = all(_suits(types.get(field, ""), bound) for bound in bounds.values())
            return {"range": {field: bounds}} if is_comparable else {"match_none": {}}
    parts = [translate(part, types) for part in condition.filters]
    if isinstance(condition, AnyOf):
        return {"bool": {"should": parts, "minimum_should_match": 1}} if parts else {"match_none": {}}
    occurrence = "filter" if isinstance(condition, AllOf) else "must_not"
    return {"bool": {occurrence: parts}} if parts else {"match_all": {}}


def _suits(field_type: str, value: Scalar) -> bool:
    """A value that does not suit a field's type would be coerced or refused, where it must simply not match."""
    if field_type in _NUMERIC_TYPES:
        return type(value) in (int, float)
    return isinstance(value, bool if field_type == "boolean" else str)


def _can_hold(field_type: str, value: Scalar) -> bool:
    if not _suits(field_type, value):
        return False
    return field_type not in _INTEGER_RANGES or int(value) in _INTEGER_RANGES[field_type]
