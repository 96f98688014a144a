"""Metadata, permissions, origins and places as plain terms, so that any inverted index can filter exactly.

A term is ASCII letters and digits. Within a field and a kind, terms sort as their values do; int64 and doubles mix.
A date or time has two terms, one that sorts as its text and one as its instant.
"""

import hashlib
import struct
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from shortlist.values import limits
from shortlist.values.checkpoints import checkpoint, checkpointed
from shortlist.values.documents import Document, Scope
from shortlist.values.filters import (
    AnyOf,
    Bound,
    Exists,
    Filter,
    NoneOf,
    OneOf,
    Range,
    Scalar,
    values_of,
)
from shortlist.values.instants import instant_of
from shortlist.values.locations import Place

FACETS = "facets"
PUBLIC = "public"
# A value's term begins with this many characters for its field, then one for its kind.
FIELD_TERM_LENGTH = 33

_BOOL, _NUMBER, _TEXT, _DATE, _INSTANT = "bntdi"
# In nanoseconds, and earlier than the year 1.
_EARLIEST_INSTANT = -(2**67)


def facet_terms(document: Document) -> list[str]:
    terms = [_principal(principal) for principal in document.allowed_principals] or [PUBLIC]
    terms.append(_origin(document.origin))
    terms += [_place(place)] if (place := document.place) else []
    for field in (fields := document.filterable):
        if values := values_of(fields, field):
            prefix = _field(field)
            terms += [prefix, *(prefix + key for value in checkpointed(values) for key in _keys(value))]
    return terms


def is_ordered(term: str) -> bool:
    """Whether a range can match this term."""
    return len(term) > FIELD_TERM_LENGTH and term[FIELD_TERM_LENGTH] != _BOOL


def scope_conditions(scope: Scope, *, is_all_public: bool = False) -> list[Filter]:
    """What a document of the scope's tenant must all meet, as filters on its terms."""
    conditions: list[Filter] = []
    if scope.principals is not None and not is_all_public:
        conditions.append(OneOf(FACETS, (PUBLIC, *principal_terms(scope.principals))))
    if scope.restricted_only:
        conditions.append(NoneOf((OneOf(FACETS, (PUBLIC,)),)))
    if scope.origin is not None:
        conditions.append(OneOf(FACETS, (_origin(scope.origin),)))
    if scope.places is not None:
        conditions.append(OneOf(FACETS, tuple(sorted(map(_place, scope.places)))))
    if scope.filter is not None:
        conditions.append(_condition(scope.filter))
    return conditions


def principal_terms(principals: Iterable[str]) -> list[str]:
    return [_principal(principal) for principal in checkpointed(sorted(principals))]


def digest(name: str) -> str:
    return hashlib.blake2b(name.encode(), digest_size=16).hexdigest()


def _condition(condition: Filter) -> Filter:
    checkpoint()
    match condition:
        case OneOf(field, values):
            return OneOf(FACETS, tuple(_field(field) + _keys(value)[0] for value in checkpointed(values)))
        case Exists(field):
            return OneOf(FACETS, (_field(field),))
        case Range() if condition.kind == "number":
            return _term_range(condition, _NUMBER, _number_key)
        case Range():
            instants = condition.as_instants
            dates = (
                _term_range(instants, _INSTANT, _instant_key) if instants else _term_range(condition, _DATE, _text_key)
            )
            return AnyOf((dates, _term_range(condition, _TEXT, _text_key)))
    return type(condition)(tuple(map(_condition, condition.filters)))


def _term_range(condition: Range, kind: str, key_of: Callable[[Any], str]) -> Filter:
    """No term lies between a term and the same with "0" added, and "z" sorts after every hexadecimal digit."""
    start, stop = "", "z"
    if lower := condition.lower:
        start = key_of(lower.value) + ("" if lower.inclusive else "0")
    if upper := condition.upper:
        stop = key_of(upper.value) + ("0" if upper.inclusive else "")
    if start >= stop:
        return OneOf(FACETS, ())
    prefix = _field(condition.field) + kind
    return Range(FACETS, Bound(prefix + start, True), Bound(prefix + stop, False))


def _principal(principal: str) -> str:
    return "p" + digest(principal)


def _origin(origin: str) -> str:
    return "o" + digest(origin)


def _place(place: Place) -> str:
    return "a" + digest(f"{place.position} {len(place.origin)} {place.origin}{place.source}")


@lru_cache(maxsize=4096)
def _field(field: str) -> str:
    return "f" + digest(field)


def _keys(value: Scalar) -> list[str]:
    """What follows the field in each of a stored value's terms."""
    if not isinstance(value, str):
        return [(_BOOL if isinstance(value, bool) else _NUMBER) + _number_key(value)]
    if (instant := instant_of(value)) is None:
        return [_TEXT + _text_key(value)]
    return [_DATE + _text_key(value), _INSTANT + _instant_key(instant)]


def _instant_key(nanoseconds: int) -> str:
    return f"{nanoseconds - _EARLIEST_INSTANT:018x}"


def _text_key(text: str) -> str:
    """A long text keeps only as much as a range's bound can have, then a digest to tell it from others."""
    encoded = text.encode()
    return encoded[: limits.RANGE_BOUND_BYTES].hex() + (digest(text) if len(encoded) > limits.RANGE_BOUND_BYTES else "")


def _number_key(number: int | float) -> str:
    """The nearest double in sortable form, then what an int64 loses by becoming that double."""
    nearest = float(number) + 0.0  # Adding zero turns -0.0 into 0.0.
    (bits,) = struct.unpack(">Q", struct.pack(">d", nearest))
    sortable = bits ^ (2**64 - 1) if nearest < 0 else bits | 2**63
    remainder = number - int(nearest) if isinstance(number, int) else 0
    return f"{sortable:016x}{remainder + 0x800:03x}"
