"""Metadata, permissions and origins as plain terms, so that any inverted index can filter exactly.

A term is ASCII letters and digits. Within a field and a kind, terms sort as their values do; int64 and doubles mix.
"""

import hashlib
import struct
from functools import lru_cache

from shortlist.values import limits
from shortlist.values.documents import Document, Scope
from shortlist.values.filters import (
    Bound,
    Exists,
    Filter,
    NoneOf,
    OneOf,
    Range,
    Scalar,
    kind_of,
    values_of,
)

FACETS = "facets"
PUBLIC = "public"
# A value's term begins with this many characters for its field, then one for its kind.
FIELD_TERM_LENGTH = 33


def facet_terms(document: Document) -> list[str]:
    terms = [_principal(principal) for principal in document.allowed_principals] or [PUBLIC]
    terms.append(_origin(document.origin))
    for field in document.metadata:
        if values := values_of(document.metadata, field):
            terms += [_field(field), *(_value(field, value) for value in values)]
    return terms


def scope_conditions(scope: Scope) -> list[Filter]:
    """What a document of the scope's tenant must all meet, as filters on its terms."""
    conditions: list[Filter] = []
    if scope.principals is not None:
        conditions.append(OneOf(FACETS, (PUBLIC, *map(_principal, sorted(scope.principals)))))
    if scope.restricted_only:
        conditions.append(NoneOf((OneOf(FACETS, (PUBLIC,)),)))
    if scope.origin is not None:
        conditions.append(OneOf(FACETS, (_origin(scope.origin),)))
    if scope.filter is not None:
        conditions.append(_condition(scope.filter))
    return conditions


def digest(name: str) -> str:
    return hashlib.blake2b(name.encode(), digest_size=16).hexdigest()


def _condition(condition: Filter) -> Filter:
    match condition:
        case OneOf(field, values):
            return OneOf(FACETS, tuple(_value(field, value) for value in values))
        case Exists(field):
            return OneOf(FACETS, (_field(field),))
        case Range(field, lower, upper):
            # No term lies between a term and the same with "0" added, and "z" sorts after every hexadecimal digit.
            prefix = _field(field) + condition.kind[0]
            start = _value(field, lower.value) + ("" if lower.inclusive else "0") if lower else prefix
            stop = _value(field, upper.value) + ("0" if upper.inclusive else "") if upper else prefix + "z"
            return Range(FACETS, Bound(start, True), Bound(stop, False)) if start < stop else OneOf(FACETS, ())
        case _:
            return type(condition)(tuple(map(_condition, condition.filters)))


def _principal(principal: str) -> str:
    return "p" + digest(principal)


def _origin(origin: str) -> str:
    return "o" + digest(origin)


@lru_cache(maxsize=4096)
def _field(field: str) -> str:
    return "f" + digest(field)


def _value(field: str, value: Scalar) -> str:
    return _field(field) + kind_of(value)[0] + (_text_key(value) if isinstance(value, str) else _number_key(value))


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
