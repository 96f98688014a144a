"""ISO 8601 dates and times as points in time."""

import re
from datetime import UTC, datetime, timedelta

_ISO_8601 = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)"
    r"(?:[T ](?P<time>\d\d:\d\d(?::\d\d)?)(?:[.,](?P<fraction>\d+))? ?(?P<offset>Z|[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII | re.IGNORECASE,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FRACTION_DIGITS = 9


def instant_of(value: object) -> int | None:
    """Nanoseconds since 1970, or None for anything else. A date is its midnight, and no offset means UTC."""
    if not isinstance(value, str) or not (parts := _ISO_8601.fullmatch(value)):
        return None
    try:
        moment = datetime.fromisoformat(f"{parts['date']}T{parts['time'] or '00:00'}{(parts['offset'] or 'Z').upper()}")
    except ValueError:
        return None
    seconds = (moment - _EPOCH) // timedelta(seconds=1)
    fraction = (parts["fraction"] or "")[:_FRACTION_DIGITS].ljust(_FRACTION_DIGITS, "0")
    return seconds * 1_000_000_000 + int(fraction)


def moment_of(nanoseconds: int) -> datetime:
    """To the microsecond, and within the years that a datetime can hold."""
    earliest, latest = (limit.replace(tzinfo=UTC) - _EPOCH for limit in (datetime.min, datetime.max))
    return _EPOCH + min(max(timedelta(microseconds=nanoseconds // 1_000), earliest), latest)


def time_as_text(nanoseconds: int) -> str:
    """To the second, as in RFC 3339."""
    return moment_of(nanoseconds).isoformat(timespec="seconds").replace("+00:00", "Z")
