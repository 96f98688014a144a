"""Moving documents up or down by their metadata."""

import math
from dataclasses import dataclass

import orjson

from shortlist.values import limits
from shortlist.values.filters import Metadata, Scalar, kind_of, values_of
from shortlist.values.instants import instant_of

_DAY_S = 86_400
_YEARS = range(1_000, 10_000)


@dataclass(frozen=True, slots=True)
class Recency:
    field: str
    half_life_days: float
    weight: float

    def of(self, metadata: Metadata, now: float) -> float:
        dates = [date for value in values_of(metadata, self.field) if (date := _seconds_since_1970(value)) is not None]
        if not dates:
            return 0
        half_lives = max(now - max(dates), 0) / (self.half_life_days * _DAY_S)
        return self.weight * math.exp2(-half_lives)


@dataclass(frozen=True, slots=True)
class ValueBoost:
    field: str
    value: str
    weight: float


@dataclass(frozen=True, slots=True)
class Boosts:
    recency: Recency | None = None
    values: tuple[ValueBoost, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.recency or self.values)

    def of(self, metadata: Metadata, now: float) -> float:
        """`now` is in seconds since 1970."""
        fields = {boost.field for boost in self.values}
        held = {(field, _as_text(value)) for field in fields for value in values_of(metadata, field)}
        total = sum(boost.weight for boost in self.values if (boost.field, boost.value) in held)
        total += self.recency.of(metadata, now) if self.recency else 0
        return min(max(total, -limits.BOOST), limits.BOOST)


NO_BOOSTS = Boosts()


def _as_text(value: Scalar) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _seconds_since_1970(value: Scalar) -> float | None:
    text = _as_text(value)
    if len(text) == 4 and text.isascii() and text.isdecimal() and int(text) in _YEARS:
        value = f"{text}-01-01"
    if kind_of(value) == "number":
        return float(value)
    instant = instant_of(value)
    return None if instant is None else instant / 1e9
