"""Logs that carry the trace id, never flood, and never hold an exception's message."""

import logging
import sys
import threading
import traceback
from collections import Counter
from datetime import UTC, datetime
from time import monotonic
from typing import Literal

import orjson

from shortlist.telemetry.signals import current_trace_id

LogFormat = Literal["auto", "json", "text"]

# For what an operator has just asked for, and is waiting to read.
UNTHROTTLED = {"unthrottled": True}

_QUIET_S = 10.0


def configure_logging(level: str, log_format: LogFormat) -> None:
    """`auto` is text on a terminal and JSON elsewhere."""
    as_json = log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    handler.addFilter(Throttle())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("shortlist").setLevel(level.upper())


class Throttle(logging.Filter):
    """Lets a warning or error through once in a while, with a count of the repeats held back.

    Records are repeats when they share a template and, if they have one, a `topic`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._quiet_until: dict[object, float] = {}
        self._held_back: Counter[object] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING or hasattr(record, "unthrottled"):
            return True
        key = (record.pathname, record.lineno, getattr(record, "topic", None))
        with self._lock:
            if monotonic() < self._quiet_until.get(key, 0):
                self._held_back[key] += 1
                return False
            self._quiet_until[key] = monotonic() + _QUIET_S
            record.repeats = self._held_back.pop(key, 0)
        return True


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        details = {"trace_id": current_trace_id(), "repeats": getattr(record, "repeats", 0), "error": _error(record)}
        details = {name: value for name, value in details.items() if value}
        if not self._as_json:
            return " ".join([record.getMessage(), *(f"{name}={value}" for name, value in details.items())])
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        return orjson.dumps(entry | details).decode()


def _error(record: logging.LogRecord) -> str:
    """Where an exception came from and its type. Its message is left out: libraries quote their input."""
    if not record.exc_info or not record.exc_info[0]:
        return ""
    kind, _, stack = record.exc_info
    return f"{kind.__name__}\n{''.join(traceback.format_tb(stack))}"
