"""Dify's `metadata_condition` as a filter. A condition that cannot be applied is refused, and never left out."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from shortlist.http.fields import optional
from shortlist.v1.document_pb2 import Value
from shortlist.v1.filter_pb2 import Exists, Filter, FilterList, OneOf, Range
from shortlist.values import limits
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.values.filters import AFTER_ANY_TEXT, Scalar
from shortlist.wire import checks
from shortlist.wire.documents import write_value

_FIELD = "metadata_condition"
_LEADING_ZERO = re.compile(r"0\d")
_OPPOSITES = {"is not": "is", "≠": "=", "not in": "in", "not empty": "empty"}


def read_conditions(given: Mapping[str, Any]) -> Filter | None:
    conditions = optional(given, "conditions", list, [], f"{_FIELD}.")
    checks.max_items(conditions, limits.FILTER_CONDITIONS, f"{_FIELD}.conditions")
    join = optional(given, "logical_operator", str, "and", f"{_FIELD}.")
    if join not in ("and", "or"):
        raise InvalidArgumentError("must be 'and' or 'or'", field=f"{_FIELD}.logical_operator")
    filters = [_condition(condition, f"{_FIELD}.conditions[{at}]") for at, condition in enumerate(conditions)]
    return (Filter(all_of=FilterList(filters=filters)) if join == "and" else _any(filters)) if filters else None


def _condition(condition: Any, field: str) -> Filter:
    if not isinstance(condition, dict):
        raise InvalidArgumentError("must be an object", field=field)
    operator = optional(condition, "comparison_operator", str, "", f"{field}.")
    test = _TESTS.get(_OPPOSITES.get(operator, operator))
    if test is None:
        usable = ", ".join([*_TESTS, *_OPPOSITES])
        raise InvalidArgumentError(f"{quoted(operator)} cannot be applied; use one of {usable}", field=field)
    # Dify's documentation gives a list of names, and Dify itself sends one.
    names: list[Any] = condition["name"] if isinstance(condition.get("name"), list) else [condition.get("name")]
    try:
        if not 0 < len(names) <= limits.METADATA_KEYS or not all(isinstance(name, str) for name in names):
            raise TypeError
        passes = _any(test(name, condition.get("value")) for name in names)
    except TypeError, ValueError, OverflowError, OSError:
        raise InvalidArgumentError(f"its name or value does not suit {quoted(operator)}", field=field) from None
    return _not(passes) if operator in _OPPOSITES else passes


def _among(name: str, given: Iterable[Any]) -> Filter:
    """Dify sends a number as text or as a number, whichever way it was stored."""
    return Filter(one_of=OneOf(field=name, values=(_value(form) for value in given for form in _forms(value))))


def _in(name: str, given: Any) -> Filter:
    values = [item.strip() for item in given.split(",")] if isinstance(given, str) else list(given)
    if len(values) > limits.FILTER_VALUES:
        raise ValueError
    return _among(name, values)


def _comparing(bound: str) -> Callable[[str, Any], Filter]:
    return lambda name, value: _range(name, bound, _forms(value)[-1])


def _comparing_times(bound: str) -> Callable[[str, Any], Filter]:
    """A time may be given, and stored, as seconds since 1970 or as ISO 8601."""

    def test(name: str, value: Any) -> Filter:
        given = _forms(value)[-1]
        time = datetime.fromisoformat(given) if isinstance(given, str) else datetime.fromtimestamp(given, UTC)
        time = time.replace(tzinfo=time.tzinfo or UTC)
        return _any(_range(name, bound, form) for form in (time.isoformat(), time.timestamp()))

    return test


def _starts_with(name: str, start: Any) -> Filter:
    return Filter(range=Range(field=name, gte=_value(start), lte=_value(start + AFTER_ANY_TEXT)))


def _is_empty(name: str, _: Any) -> Filter:
    return _any([_not(Filter(exists=Exists(field=name))), _among(name, [""])])


def _forms(value: Any) -> list[Scalar]:
    """As text, and then as a number or a bool if it is one."""
    if not isinstance(value, Scalar):
        raise TypeError
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if text in ("true", "false"):
        return [text, text == "true"]
    with suppress(ValueError):
        # A code such as 007 is no number.
        if math.isfinite(number := float(text)) and not _LEADING_ZERO.match(text):
            return [text, int(text) if text.lstrip("-").isdecimal() and int(text) in limits.INT64 else number]
    return [text]


def _range(name: str, bound: str, value: Scalar) -> Filter:
    return Filter(range=Range(field=name, **{bound: _value(value)}))


def _value(scalar: Scalar) -> Value:
    write_value(scalar, message := Value())
    return message


def _any(filters: Iterable[Filter]) -> Filter:
    return Filter(any_of=FilterList(filters=filters))


def _not(condition: Filter) -> Filter:
    return Filter(none_of=FilterList(filters=[condition]))


_TESTS: dict[str, Callable[[str, Any], Filter]] = {
    **dict.fromkeys(("is", "="), lambda name, value: _among(name, [value])),
    "in": _in,
    **{operator: _comparing(bound) for operator, bound in {">": "gt", "≥": "gte", "<": "lt", "≤": "lte"}.items()},
    "before": _comparing_times("lt"),
    "after": _comparing_times("gt"),
    "start with": _starts_with,
    "empty": _is_empty,
}
