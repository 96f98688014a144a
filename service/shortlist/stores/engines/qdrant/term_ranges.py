"""Ranges over facet terms.

Qdrant's ranges are over doubles only. To order int64 and text exactly, a facet term's sortable key is stored cut into
chunks that each fit a double, and a range compares those in turn.
"""

from collections.abc import Sequence
from typing import Any

from qdrant_client import models

from shortlist.stores.engines.protocol import named_bounds
from shortlist.stores.facets import FIELD_TERM_LENGTH
from shortlist.values.filters import Range

ORDERED = "ordered"
ORDERED_FIELD = "f"
FIRST_CHUNK = "c0"

_KEY_STARTS = FIELD_TERM_LENGTH + 1
# In base 17, where 0 stands for "no more digits". Twelve such digits are below 2**53.
_CHUNK = 12
_SHIFT = str.maketrans("0123456789abcdef", "123456789abcdefg")


def ordered_payload(facets: Sequence[str]) -> list[dict[str, Any]]:
    values = [term for term in facets if term[0] == "f" and len(term) >= _KEY_STARTS]
    return [{ORDERED_FIELD: term[:_KEY_STARTS], **dict(_chunks(term))} for term in values]


def term_range(condition: Range) -> models.Filter:
    bounds = named_bounds(condition)
    start, stop = bounds["gte"], bounds["lt"]
    has_end = not stop.endswith("z")
    same_field = models.FieldCondition(key=ORDERED_FIELD, match=models.MatchValue(value=start[:_KEY_STARTS]))
    required: list[Any] = [same_field, _at_least(start)]
    # This follows from the rest, but is the part that an index can serve.
    lowest = dict(_chunks(start)).get(FIRST_CHUNK)
    highest = dict(_chunks(stop)).get(FIRST_CHUNK) if has_end else None
    if lowest is not None:
        required.append(models.FieldCondition(key=FIRST_CHUNK, range=models.Range(gte=lowest, lte=highest)))
    elif highest is not None:
        required.append(_indexed_upper_bound(highest))
    within = models.Filter(must=required, must_not=[_at_least(stop)] if has_end else None)
    return models.Filter(must=[models.NestedCondition(nested=models.Nested(key=ORDERED, filter=within))])


def _indexed_upper_bound(highest: int) -> models.Filter:
    """An empty text has no chunks, and is below every bound."""
    is_low = models.FieldCondition(key=FIRST_CHUNK, range=models.Range(lte=highest))
    return models.Filter(should=[is_low, models.IsEmptyCondition(is_empty=models.PayloadField(key=FIRST_CHUNK))])


def _at_least(term: str) -> models.Filter:
    chunks = _chunks(term)
    equal: list[Any] = [
        models.FieldCondition(key=key, range=models.Range(gte=value, lte=value)) for key, value in chunks
    ]
    greater = [models.FieldCondition(key=key, range=models.Range(gt=value)) for key, value in chunks]
    ways: list[Any] = [models.Filter(must=[*equal[:at], first_greater]) for at, first_greater in enumerate(greater)]
    return models.Filter(should=[*ways, models.Filter(must=equal)]) if chunks else models.Filter()


def _chunks(term: str) -> list[tuple[str, int]]:
    digits = term[_KEY_STARTS:].translate(_SHIFT)
    return [
        (f"c{at // _CHUNK}", int(digits[at : at + _CHUNK].ljust(_CHUNK, "0"), 17))
        for at in range(0, len(digits), _CHUNK)
    ]
