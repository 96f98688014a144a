"""Dense search within a scope, by whichever way suits how many documents the scope has."""

import threading
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from shortlist.stores.embedded.database import Numbers
from shortlist.stores.embedded.keyword_search import KeywordSearcher, Restriction, Scored
from shortlist.stores.embedded.vector_segments import Mask, Neighbours, Segment, Segments, is_quick_to_search, nearest
from shortlist.values import limits
from shortlist.values.checkpoints import checkpoint
from shortlist.values.vectors import Vector

# Listing this many documents of a scope costs about as much as checking the nearest against it once.
_LISTED_FOR_ONE_CHECK = 8_192
_MAX_CHECKED = 4_096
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
        # How often each restriction has been checked, and about what share of its partition it admits.
        self._checks: LRUCache[str, tuple[int, float]] = LRUCache(16_384)

    def nearest(
        self, segments: Segments, searcher: KeywordSearcher, restriction: Restriction | None, vector: Vector, limit: int
    ) -> Scored:
        """Keys and cosines."""
        if not segments:
            return [], []
        if restriction is None:
            checkpoint(slow=not is_quick_to_search(segments, limit, masked=False))
            return _scored(nearest(segments, vector, limit))
        checkpoint(slow=not is_quick_to_search(segments, limit, masked=True))
        if restriction.versions is not None:
            masks = {segment: _mask(segment, restriction.versions) for segment in segments}
        else:
            masks = self._remembered(segments, restriction)
            unknown = [segment for segment in segments if segment not in masks]
            if found := self._check_the_nearest(segments, unknown, searcher, restriction, vector, limit):
                return found
            masks |= self._list(unknown, searcher, restriction)
        return _scored(nearest(segments, vector, limit, [masks[segment] for segment in segments]))

    def _remembered(self, segments: Segments, restriction: Restriction) -> dict[Segment, Mask]:
        with self._lock:
            packed = {segment: self._masks.get(_key(restriction, segment)) for segment in segments}
        return {
            segment: np.unpackbits(bits, count=len(segment.keys)).view(np.bool_)
            for segment, bits in packed.items()
            if bits is not None
        }

    def _check_the_nearest(
        self,
        segments: Segments,
        unknown: Sequence[Segment],
        searcher: KeywordSearcher,
        restriction: Restriction,
        vector: Vector,
        limit: int,
    ) -> Scored | None:
        """The way for a wide scope, until it has been asked for so often that listing it would have been cheaper."""
        unlisted = sum(segment.live_count for segment in unknown)
        if unlisted <= _LISTED_FOR_ONE_CHECK:
            return None
        checkpoint(slow=True)
        with self._lock:
            checks, share = self._checks.get(restriction.key, (0, 0.0))
        if not checks:
            share = min(searcher.estimate_count(restriction.query) / sum(segment.live_count for segment in segments), 1)
        checks += 1
        with self._lock:
            self._checks[restriction.key] = (checks, share)
        if checks * _LISTED_FOR_ONE_CHECK >= unlisted * share or limit * _SURPLUS > _MAX_CHECKED * share:
            return None
        near = nearest(segments, vector, int(limit * _SURPLUS / share))
        passed = np.isin(near.versions, searcher.versions_among(restriction.query, near.versions.tolist()))
        # Too few pass when the documents in scope lie far from the query.
        if np.count_nonzero(passed) < limit:
            return None
        return _scored(Neighbours(near.keys[passed], near.versions[passed], near.cosines[passed]))

    def _list(
        self, segments: Sequence[Segment], searcher: KeywordSearcher, restriction: Restriction
    ) -> dict[Segment, Mask]:
        if not segments:
            return {}
        first, last = int(segments[0].versions[0]), int(segments[-1].versions[-1])
        versions = searcher.versions(restriction.query, first, last)
        masks = {segment: _mask(segment, versions) for segment in segments}
        with self._lock:
            self._masks.update({_key(restriction, segment): np.packbits(mask) for segment, mask in masks.items()})
        return masks


def _mask(segment: Segment, versions: Numbers) -> Mask:
    mask = np.zeros(len(segment.keys), np.bool_)
    mask[segment.positions_of(versions)] = True
    return mask


def _key(restriction: Restriction, segment: Segment) -> object:
    return restriction.key, segment.identity


def _scored(near: Neighbours) -> Scored:
    return near.keys.tolist(), near.cosines
