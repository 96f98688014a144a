"""Reads a filter from protobuf, within its limits."""

from shortlist.v1 import filter_pb2
from shortlist.values import limits
from shortlist.values.checkpoints import checkpoint
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.filters import (
    AFTER_ANY_TEXT,
    SOURCE_FIELD,
    AllOf,
    AnyOf,
    Bound,
    Exists,
    Filter,
    NoneOf,
    OneOf,
    Range,
    kind_of,
)
from shortlist.wire import checks
from shortlist.wire.documents import read_scalar, read_scalars

_COMBINATIONS: dict[str, type[AllOf | AnyOf | NoneOf]] = {"all_of": AllOf, "any_of": AnyOf, "none_of": NoneOf}


def read_filter(message: filter_pb2.Filter) -> Filter | None:
    return _Reader().read(message, "filter", 1) if message.WhichOneof("condition") else None


class _Reader:
    def __init__(self) -> None:
        self._conditions = 0
        self._values = 0

    def read(self, message: filter_pb2.Filter, field: str, depth: int) -> Filter:
        checkpoint()
        kind = message.WhichOneof("condition")
        if kind is None:
            raise InvalidArgumentError("sets no condition", field=field)
        self._conditions += 1
        self._values += len(message.one_of.values) + (kind == "equals")
        for used, limit, what in (
            (depth, limits.FILTER_DEPTH, "levels"),
            (self._conditions, limits.FILTER_CONDITIONS, "conditions"),
            (self._values, limits.FILTER_VALUES, "values"),
        ):
            if used > limit:
                raise InvalidArgumentError(f"has more than {limit:,} {what}", field="filter")
        body, field = getattr(message, kind), f"{field}.{kind}"
        if kind in _COMBINATIONS:
            parts = (self.read(part, f"{field}.filters[{at}]", depth + 1) for at, part in enumerate(body.filters))
            return _COMBINATIONS[kind](tuple(parts))
        if kind == "source":
            return OneOf(SOURCE_FIELD, (checks.required(body, limits.LABEL, field),))
        if kind == "source_prefix":
            return _source_prefix(body, field)
        if not body.field:
            raise InvalidArgumentError("is required", field=f"{field}.field")
        name = checks.max_length(body.field, limits.FIELD_NAME, f"{field}.field")
        if kind == "equals":
            return OneOf(name, (read_scalar(body.value, f"{field}.value"),))
        if kind == "one_of":
            return OneOf(name, tuple(read_scalars(body.values, f"{field}.values")))
        return _read_range(body, field) if kind == "range" else Exists(name)


def _source_prefix(prefix: str, field: str) -> Range:
    if not 0 < len(prefix.encode()) <= limits.SOURCE_PREFIX_BYTES:
        raise InvalidArgumentError(f"must have 1 to {limits.SOURCE_PREFIX_BYTES} bytes", field=field)
    return Range(SOURCE_FIELD, Bound(prefix, inclusive=True), Bound(prefix + AFTER_ANY_TEXT, inclusive=True))


def _read_range(message: filter_pb2.Range, field: str) -> Range:
    lower, upper = _read_bound(message, ("gt", "gte"), field), _read_bound(message, ("lt", "lte"), field)
    if len({kind_of(bound.value) for bound in (lower, upper) if bound}) != 1:
        raise InvalidArgumentError("needs a bound, and two bounds must both be numbers or both be text", field=field)
    return Range(message.field, lower, upper)


def _read_bound(message: filter_pb2.Range, side: tuple[str, str], field: str) -> Bound | None:
    given = [descriptor.name for descriptor, _ in message.ListFields() if descriptor.name in side]
    if not given:
        return None
    if len(given) > 1:
        raise InvalidArgumentError(f"cannot have both {side[0]} and {side[1]}", field=field)
    field = f"{field}.{given[0]}"
    value = read_scalar(getattr(message, given[0]), field)
    if isinstance(value, bool) or len(str(value).encode()) > limits.RANGE_BOUND_BYTES:
        raise InvalidArgumentError(
            f"must be a number, or text of at most {limits.RANGE_BOUND_BYTES} bytes", field=field
        )
    return Bound(value, inclusive=given[0] == side[1])
