"""Checks on single fields. Each returns the value, or raises an error that names the field."""

import math
import re
from collections.abc import Sequence, Sized

import numpy as np

from shortlist.values import limits
from shortlist.values.documents import is_blank
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.vectors import Vector, unit_length

_COLLECTION_NAME = re.compile(rf"[\w.-]{{1,{limits.COLLECTION_NAME}}}")


def max_length(value: str, limit: int, field: str) -> str:
    if len(value) > limit:
        raise InvalidArgumentError(f"has {len(value):,} characters; the limit is {limit:,}", field=field)
    return value


def required(value: str, limit: int, field: str) -> str:
    if is_blank(value):
        raise InvalidArgumentError("is required", field=field)
    return max_length(value, limit, field)


def text(value: str, field: str) -> str:
    if len(value) * 4 > limits.TEXT_BYTES and len(value.encode()) > limits.TEXT_BYTES:
        raise InvalidArgumentError("is over 4 MiB; split it into passages", field=field)
    return value


def max_items(values: Sized, limit: int, field: str) -> None:
    if len(values) > limit:
        raise InvalidArgumentError(f"has {len(values):,} entries; the limit is {limit:,}", field=field)


def names(values: Sequence[str], limit: int, field: str) -> list[str]:
    max_items(values, limit, field)
    checked = list(values)
    for index, value in enumerate(checked):
        if len(value) > limits.ID or is_blank(value):
            required(value, limits.ID, f"{field}[{index}]")
    return checked


def int_between(value: int, lowest: int, highest: int, field: str) -> int:
    between(value, lowest, highest, field)
    return value


def between(value: float, lowest: float, highest: float, field: str) -> float:
    if not lowest <= value <= highest:
        raise InvalidArgumentError(f"must be from {lowest:,} to {highest:,}, not {value:,}", field=field)
    return value


def finite(value: float, field: str) -> float:
    if not math.isfinite(value):
        raise InvalidArgumentError("must be a finite number", field=field)
    return value


def vector(values: Sequence[float], field: str) -> Vector | None:
    if not values:
        return None
    max_items(values, limits.DIMENSIONS, field)
    if (unit := unit_length(np.asarray(values, dtype=np.float32))) is None:
        raise InvalidArgumentError("must be finite and not all zero", field=field)
    return unit


def new_collection_name(value: str) -> str:
    if not _COLLECTION_NAME.fullmatch(value):
        raise InvalidArgumentError(
            f"must be 1 to {limits.COLLECTION_NAME} letters, digits, '_', '-' or '.'", field="name"
        )
    return value


def collection(value: str, field: str = "collection") -> str:
    return required(value, limits.COLLECTION_NAME, field)
