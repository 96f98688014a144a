"""Conditions on metadata. `matches` is their meaning; every store's translation must agree with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

Scalar = str | int | float | bool
Metadata = Mapping[str, Scalar | list[Scalar]]


@dataclass(frozen=True, slots=True)
class AllOf:
    filters: tuple["Filter", ...]


@dataclass(frozen=True, slots=True)
class AnyOf:
    filters: tuple["Filter", ...]


@dataclass(frozen=True, slots=True)
class NoneOf:
    filters: tuple["Filter", ...]


@dataclass(frozen=True)
class OneOf:
    field: str
    values: tuple[Scalar, ...]

    @cached_property
    def wanted(self) -> frozenset[tuple[str, Scalar]]:
        """With their kinds, since Python takes True for 1."""
        return frozenset((kind_of(value), value) for value in self.values)


@dataclass(frozen=True, slots=True)
class Bound:
    value: str | int | float
    inclusive: bool


@dataclass(frozen=True, slots=True)
class Range:
    """At least one bound is set, and both are of one kind."""

    field: str
    lower: Bound | None
    upper: Bound | None

    @property
    def kind(self) -> str:
        return next(kind_of(bound.value) for bound in (self.lower, self.upper) if bound)


@dataclass(frozen=True, slots=True)
class Exists:
    field: str


Filter = AllOf | AnyOf | NoneOf | OneOf | Range | Exists


def kind_of(value: Scalar) -> str:
    """Values of different kinds are never equal and have no order."""
    if isinstance(value, bool):
        return "bool"
    return "text" if isinstance(value, str) else "number"


def values_of(metadata: Metadata, field: str) -> list[Scalar]:
    value = metadata.get(field, [])
    return value if isinstance(value, list) else [value]


def matches(condition: Filter, metadata: Metadata) -> bool:
    match condition:
        case AllOf(filters):
            return all(matches(each, metadata) for each in filters)
        case AnyOf(filters):
            return any(matches(each, metadata) for each in filters)
        case NoneOf(filters):
            return not any(matches(each, metadata) for each in filters)
        case OneOf(field):
            return any((kind_of(value), value) in condition.wanted for value in values_of(metadata, field))
        case Range(field):
            return any(_is_within(value, condition) for value in values_of(metadata, field))
        case Exists(field):
            return bool(values_of(metadata, field))


def constant_result(condition: Filter) -> bool | None:
    """The result of a filter whose empty lists decide it without any metadata, else None."""
    if isinstance(condition, OneOf | Range | Exists):
        return False if isinstance(condition, OneOf) and not condition.values else None
    results = {constant_result(each) for each in condition.filters}
    decisive = not isinstance(condition, AllOf)
    if decisive in results:
        return isinstance(condition, AnyOf)
    return None if None in results else not isinstance(condition, AnyOf)


def _is_within(value: Scalar, bounds: Range) -> bool:
    def is_ordered(low: Scalar, high: Scalar, inclusive: bool) -> bool:
        return bool(low < high or (inclusive and low == high))  # type: ignore[operator]

    lower, upper = bounds.lower, bounds.upper
    return (
        kind_of(value) == bounds.kind
        and (lower is None or is_ordered(lower.value, value, lower.inclusive))
        and (upper is None or is_ordered(value, upper.value, upper.inclusive))
    )
