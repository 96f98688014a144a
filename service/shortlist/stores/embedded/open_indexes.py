"""Keeps few keyword indexes open, however many collections there are, since each open one costs threads."""

import threading

from shortlist.stores.embedded.indexes import Indexes

_MAX_OPEN = 32
_MAX_WRITERS = 3


class OpenIndexes:
    """Closes the least recently used first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: set[Indexes] = set()
        # Only the writer's thread touches these.
        self._writers: dict[Indexes, None] = {}

    def opened(self, indexes: Indexes) -> None:
        with self._lock:
            by_age = sorted(self._open - {indexes}, key=lambda other: other.used_at)
            self._open.add(indexes)
            for other in by_age:
                if len(self._open) > _MAX_OPEN and other.close_files():
                    self._open.remove(other)

    def about_to_write(self, indexes: Indexes) -> None:
        self._writers.pop(indexes, None)
        self.close_writers(keep=_MAX_WRITERS - 1)
        self._writers[indexes] = None

    def close_writers(self, keep: int = 0) -> None:
        while len(self._writers) > keep:
            oldest = next(iter(self._writers))
            del self._writers[oldest]
            oldest.close_writer()

    def forget(self, indexes: Indexes) -> None:
        self._writers.pop(indexes, None)
        with self._lock:
            self._open.discard(indexes)
