"""A bounded cache keyed by digests, so that it holds no text."""

import hashlib
import uuid
from collections.abc import Iterable, Sequence

from cachetools import LRUCache

from shortlist.resilience.deadline import Caller
from shortlist.telemetry import signals
from shortlist.values.checkpoints import QUICK_SIZE, checkpoint


def new_space() -> str:
    """Keeps one model's entries apart. Its name would not, since a reload may give that to another."""
    return uuid.uuid4().hex


class Cache[T]:
    """Used from the event loop only. A size of 0 turns it off."""

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._entries: LRUCache[bytes, T] = LRUCache(size)

    def keys(self, context: Iterable[str], contents: Iterable[str]) -> list[bytes]:
        """`context` is all else that the values depend on. It includes the tenant, or a hit would be a leak.

        There are none while the cache is off.
        """
        if not self._entries.maxsize:
            return []
        shared = hashlib.sha256()
        for part in context:
            shared.update(b"%d:%b" % (len(part), part.encode()))
        keys = []
        for content in contents:
            checkpoint(slow=len(content) > QUICK_SIZE)
            digest = shared.copy()
            digest.update(content.encode())
            keys.append(digest.digest())
        return keys

    def get(self, keys: Sequence[bytes], caller: Caller) -> list[T | None]:
        if caller.bypass_cache:
            return [None] * len(keys)
        values = [self._entries.get(key) for key in keys]
        misses = sum(value is None for value in values)
        for result, count in (("hit", len(keys) - misses), ("miss", misses)):
            if count:
                signals.cache_lookups.add(count, {signals.CACHE: self._name, signals.CACHE_RESULT: result})
        return values

    def put(self, key: bytes, value: T) -> None:
        self._entries[key] = value
