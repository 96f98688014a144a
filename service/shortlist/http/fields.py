"""Reads the fields of other tools' JSON, in which null means absent."""

from collections.abc import Mapping
from typing import Any

from shortlist.values.errors import InvalidArgumentError

_NAMES = {str: "text", int: "a whole number", float: "a number", list: "a list", dict: "an object"}
_INT32 = range(-(2**31), 2**31)


def optional[T](fields: Mapping[str, Any], name: str, kind: type[T], default: T, within: str = "") -> T:
    value: Any = fields.get(name)
    if value is None:
        return default
    value = float(value) if kind is float and type(value) is int else value
    if type(value) is not kind or (kind is int and value not in _INT32):
        raise InvalidArgumentError(f"must be {_NAMES[kind]}", field=within + name)
    return value


def flag(fields: Mapping[str, Any], name: str) -> bool:
    value = fields.get(name)
    return value is True or (isinstance(value, str) and value.lower() == "true")
