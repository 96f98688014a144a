"""Conditions on metadata. `check` is their meaning; every store's translation must agree with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from shortlist.values.checkpoints import checkpointed
from shortlist.values.instants import instant_of

Scalar = str | int | float | bool
Metadata = Mapping[str, Scalar | list[Scalar]]

# Stands for a document's source among its metadata. No metadata key is empty.
SOURCE_FIELD = ""
# With this after it, a text is the upper bound of all that start with it.
AFTER_ANY_TEXT = "\U0010ffff"


@dataclass(frozen=True, slots=True)
class AllOf:
    filters: tuple[Filter, ...]


@dataclass(frozen=True, slots=True)
class AnyOf:
    filters: tuple[Filter, ...]


@dataclass(frozen=True, slots=True)
class NoneOf:
    filters: tuple[Filter, ...]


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


@dataclass(frozen=True)
class Range:
    """At least one bound is set, and both are of one kind."""

    field: str
    lower: Bound | None
    upper: Bound | None

    @cached_property
    def kind(self) -> str:
        return next(kind_of(bound.value) for bound in (self.lower, self.upper) if bound)

    @cached_property
    def as_instants(self) -> Range | None:
        """The same range in nanoseconds, when every bound is a date or a time."""
        bounds: list[Bound | None] = []
        for bound in (self.lower, self.upper):
            if bound is None:
                bounds.append(None)
            elif (instant := instant_of(bound.value)) is not None:
                bounds.append(Bound(instant, bound.inclusive))
            else:
                return None
        return Range(self.field, *bounds)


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


def check(condition: Filter, metadata: Metadata) -> bool:
    """Whether the metadata passes."""
    if isinstance(condition, OneOf | Range | Exists):
        return any(_passes(value, condition) for value in checkpointed(values_of(metadata, condition.field)))
    deciding = not isinstance(condition, AllOf)
    for part in condition.filters:
        if check(part, metadata) == deciding:
            return isinstance(condition, AnyOf)
    return not isinstance(condition, AnyOf)


def constant_result(condition: Filter) -> bool | None:
    """The result of a filter whose empty lists decide it without any metadata, else None."""
    if isinstance(condition, OneOf | Range | Exists):
        return False if isinstance(condition, OneOf) and not condition.values else None
    results = {constant_result(part) for part in condition.filters}
    decisive = not isinstance(condition, AllOf)
    if decisive in results:
        return isinstance(condition, AnyOf)
    return None if None in results else not isinstance(condition, AnyOf)


def leaves_of(condition: Filter) -> Iterator[OneOf | Range | Exists]:
    if isinstance(condition, OneOf | Range | Exists):
        yield condition
    else:
        for part in condition.filters:
            yield from leaves_of(part)


def _passes(value: Scalar, test: OneOf | Range | Exists) -> bool:
    if isinstance(test, OneOf):
        return (kind_of(value), value) in test.wanted
    return isinstance(test, Exists) or _is_within(value, test)


def _is_within(value: Scalar, bounds: Range) -> bool:
    def is_ordered(low: Scalar, high: Scalar, inclusive: bool) -> bool:
        return bool(low < high or (inclusive and low == high))  # type: ignore[operator]

    if bounds.as_instants and (instant := instant_of(value)) is not None:
        value, bounds = instant, bounds.as_instants
    lower, upper = bounds.lower, bounds.upper
    return (
        kind_of(value) == bounds.kind
        and (lower is None or is_ordered(lower.value, value, lower.inclusive))
        and (upper is None or is_ordered(value, upper.value, upper.inclusive))
    )
