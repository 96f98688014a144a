"""Dense search within a scope, by whichever way suits how many documents the scope has."""

import threading
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from shortlist.stores.embedded.keyword_index import KeywordSearcher, Restriction
from shortlist.stores.embedded.vector_segments import Mask, Neighbours, Segment, Segments, nearest
from shortlist.values import limits
from shortlist.values.vectors import Vector

# Listing this many documents of a scope costs about as much as checking the nearest against it once.
_LISTED_FOR_ONE_CHECK = 8_192
_MOST_CHECKED = 4_096
_SURPLUS = 1.6
_REMEMBERED_BYTES = 64 * limits.MIB
_ENTRY_BYTES = 512


class DenseSearch:
    """Remembers which of a segment's vectors a restriction admits. Versions never change, so that never goes stale."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._masks: LRUCache[object, NDArray[np.uint8]] = LRUCache(
            _REMEMBERED_BYTES, lambda bits: len(bits) + _ENTRY_BYTES
        )
        # How often each restriction has been checked, and about what share of its shelf it admits.
        self._checks: LRUCache[str, tuple[int, float]] = LRUCache(16_384)

    def nearest(
        self, segments: Segments, searcher: KeywordSearcher, restriction: Restriction | None, vector: Vector, limit: int
    ) -> list[tuple[int, float]]:
        """Keys and cosines."""
        if not segments:
            return []
        if restriction is None:
            return _pairs(nearest(segments, vector, limit))
        with self._lock:
            packed = {each: self._masks.get(_key(restriction, each)) for each in segments}
        masks = {
            each: np.unpackbits(bits, count=len(each.keys)).view(np.bool_)
            for each, bits in packed.items()
            if bits is not None
        }
        unknown = [each for each in segments if each not in masks]
        if found := self._check_the_nearest(segments, unknown, searcher, restriction, vector, limit):
            return found
        # A large segment at a time, since listing holds the interpreter lock.
        groups = [[each] for each in unknown if each.graph is not None] + [
            [each for each in unknown if each.graph is None]
        ]
        for group in filter(None, groups):
            masks |= self._list(group, searcher, restriction)
        return _pairs(nearest(segments, vector, limit, [masks[each] for each in segments]))

    def _check_the_nearest(
        self,
        segments: Segments,
        unknown: Sequence[Segment],
        searcher: KeywordSearcher,
        restriction: Restriction,
        vector: Vector,
        limit: int,
    ) -> list[tuple[int, float]] | None:
        """The way for a wide scope, until it has been asked for so often that listing it would have been cheaper."""
        unlisted = sum(each.live_count for each in unknown)
        if unlisted <= _LISTED_FOR_ONE_CHECK:
            return None
        with self._lock:
            checks, share = self._checks.get(restriction.key, (0, 0.0))
        checks, share = (
            checks + 1,
            share or min(searcher.count(restriction.query) / sum(each.live_count for each in segments), 1),
        )
        with self._lock:
            self._checks[restriction.key] = (checks, share)
        if checks * _LISTED_FOR_ONE_CHECK >= unlisted * share or limit * _SURPLUS > _MOST_CHECKED * share:
            return None
        near = nearest(segments, vector, int(limit * _SURPLUS / share))
        passed = np.isin(near.versions, searcher.versions_among(restriction.query, near.versions.tolist()))
        # Too few pass when the documents in scope lie far from the query.
        if np.count_nonzero(passed) < limit:
            return None
        return _pairs(Neighbours(near.keys[passed], near.versions[passed], near.cosines[passed]))

    def _list(
        self, group: Sequence[Segment], searcher: KeywordSearcher, restriction: Restriction
    ) -> dict[Segment, Mask]:
        first, last = int(group[0].versions[0]), int(group[-1].versions[-1])
        versions = searcher.versions_between(restriction.query, first, last, min(last - first + 1, searcher.documents))
        masks = {each: np.zeros(len(each.keys), np.bool_) for each in group}
        for segment, mask in masks.items():
            mask[segment.positions_of(versions)] = True
            with self._lock:
                self._masks[_key(restriction, segment)] = np.packbits(mask)
        return masks


def _key(restriction: Restriction, segment: Segment) -> object:
    return restriction.key, segment.identity


def _pairs(near: Neighbours) -> list[tuple[int, float]]:
    return list(zip(near.keys.tolist(), near.cosines.tolist(), strict=True))
