"""The last defence against overload: a bound on the requests, and so the memory, in progress."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from shortlist.values.errors import OverloadedError

_BYTES_PER_PLACE = 1024 * 1024
# So many replies, if they fall due together, take longer to write than a deadline's usual reserve.
_CROWD = 32


class Admission:
    """A tenant may take a place only while it holds fewer than remain free, so there is always room for another."""

    def __init__(self, places: int) -> None:
        self.admitted = 0
        self._places = self._free = places
        self._held: Counter[str] = Counter()

    @property
    def is_idle(self) -> bool:
        return not self._held

    @property
    def is_crowded(self) -> bool:
        return self._places - self._free > _CROWD

    @contextmanager
    def admit(self, tenant: str, request_bytes: int) -> Iterator[None]:
        if self._held[tenant] >= self._free:
            raise OverloadedError("too many requests are in progress; retry shortly")
        places = 1 + request_bytes // _BYTES_PER_PLACE
        self.admitted += 1
        self._free -= places
        self._held[tenant] += places
        try:
            yield
        finally:
            self._free += places
            self._held[tenant] -= places
            if not self._held[tenant]:
                del self._held[tenant]
