"""One partition's vectors, as immutable segments that searches read without a lock.

New vectors go into small segments that are scanned exactly. In a large partition those are later folded into segments
with an HNSW graph. Segments, and the vectors within each, are in order of version.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from shortlist.stores.embedded.database import Numbers
from shortlist.stores.protocol import TIE
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.vectors import Matrix, Vector

Mask = NDArray[np.bool_]

# Small segments are joined up to this size: enough to scan fast, and little to copy on a write.
_PLAIN_ROWS = 4_096
_SEARCH_WIDTH = 80
# A step of width in a walk of the graph takes about as long as scanning this many vectors.
_SCANNED_FOR_ONE_STEP = 12
# Scanning this many components takes about a millisecond.
_QUICK_COMPONENTS = 16_384 * 384


@dataclass(frozen=True, eq=False)
class Segment:
    """`vectors` is a view into `graph` when there is one."""

    keys: Numbers
    versions: Numbers
    vectors: Matrix
    alive: Mask
    graph: Any = None
    # Stays the same when vectors are only marked as deleted.
    identity: object = field(default_factory=object)

    @cached_property
    def live_count(self) -> int:
        return int(np.count_nonzero(self.alive))

    def positions_of(self, versions: Numbers) -> Numbers:
        """Where those of the ascending `versions` that this segment holds are."""
        versions = versions[slice(*np.searchsorted(versions, (self.versions[0], self.versions[-1] + 1)))]
        positions = np.searchsorted(self.versions, versions)
        held: Numbers = positions[self.versions[positions] == versions]
        return held

    def without(self, versions: Numbers) -> Segment:
        positions = self.positions_of(versions)
        if not len(positions):
            return self
        alive = self.alive.copy()
        alive[positions] = False
        return replace(self, alive=alive)

    def nearest(self, vector: Vector, limit: int, allowed: Mask | None) -> tuple[Numbers, Matrix]:
        """Positions and cosines of candidates that include the nearest `limit`."""
        eligible = self.alive if allowed is None else allowed & self.alive
        count = self.live_count if allowed is None else int(np.count_nonzero(eligible))
        # A graph is walked through forbidden vectors too, so the walk widens as they grow more common.
        width = max(_SEARCH_WIDTH, limit * len(self.keys) // max(count, 1))
        if self.graph is not None and count > width * _SCANNED_FOR_ONE_STEP:
            positions, cosines = self._walk(vector, limit, width, eligible if count < len(self.keys) else None)
            if len(positions) == limit:
                return positions, cosines
        positions = np.flatnonzero(eligible)
        cosines = np.empty(count, np.float32)
        # Unlike NumPy's indexing, this does not copy the vectors first.
        pointers = map(faiss.swig_ptr, (cosines, vector, self.vectors, positions))
        faiss.fvec_inner_products_by_idx(*pointers, len(vector), 1, count)
        return positions, cosines

    def _walk(self, vector: Vector, limit: int, width: int, eligible: Mask | None) -> tuple[Numbers, Matrix]:
        parameters = faiss.SearchParametersHNSW(efSearch=width)
        if eligible is not None:
            bitmap = np.packbits(eligible, bitorder="little")
            selector = faiss.IDSelectorBitmap(bitmap)
            parameters.sel = selector
        cosines, positions = self.graph.search(vector[None], limit, params=parameters)
        found = positions[0] >= 0
        return positions[0][found], cosines[0][found]


Segments = tuple[Segment, ...]


@dataclass(slots=True)
class Neighbours:
    keys: Numbers
    versions: Numbers
    cosines: Matrix


def plain_segment(rows: Sequence[tuple[int, int, Vector]]) -> Segment:
    keys, versions, vectors = zip(*rows, strict=True)
    return Segment(np.array(keys), np.array(versions), np.stack(vectors), np.ones(len(keys), np.bool_))


def joined(segments: Sequence[Segment]) -> Segment:
    """The live vectors of several segments, with no graph."""
    keys, versions, vectors = (
        np.concatenate([getattr(segment, part)[segment.alive] for segment in segments])
        for part in ("keys", "versions", "vectors")
    )
    return Segment(keys, versions, vectors, np.ones(len(keys), np.bool_))


def changed(segments: Segments, added: Sequence[tuple[int, int, Vector]], removed_versions: Sequence[int]) -> Segments:
    """`added` holds the key, version and vector of documents newer than all that the segments hold."""
    removed = np.sort(np.array(removed_versions, np.int64))
    kept = [segment.without(removed) for segment in segments] if len(removed) else segments
    result: list[Segment] = []
    for segment in (*kept, *([plain_segment(added)] if added else [])):
        if not segment.live_count:
            continue
        is_sparse = segment.graph is None and segment.live_count * 2 < len(segment.keys)
        result.append(joined([segment]) if is_sparse else segment)
        while len(result) > 1 and _should_join(*result[-2:]):
            result[-2:] = [joined(result[-2:])]
    return tuple(result)


def _should_join(older: Segment, newer: Segment) -> bool:
    """Joins like with like, as a binary counter carries, so that a vector is copied only a few times."""
    if older.graph is not None or newer.graph is not None:
        return False
    total = older.live_count + newer.live_count
    return total <= _PLAIN_ROWS and (older.live_count <= 2 * newer.live_count or total <= _PLAIN_ROWS // 16)


def is_quick_to_search(segments: Segments, limit: int, *, masked: bool) -> bool:
    """With a mask, a graph may be of no help."""
    walked = max(_SEARCH_WIDTH, limit) * _SCANNED_FOR_ONE_STEP
    rows = sum(len(segment.keys) if masked or segment.graph is None else walked for segment in segments)
    return rows * len(segments[0].vectors[0]) <= _QUICK_COMPONENTS


def nearest(segments: Segments, vector: Vector, limit: int, allowed: Sequence[Mask] | None = None) -> Neighbours:
    """The nearest `limit`, and any that tie with the last of them. `allowed` has a mask for each segment."""
    if vector.dtype != np.float32 or vector.shape != segments[0].vectors.shape[1:]:
        # faiss is handed bare pointers, and would read past the end.
        raise InvalidArgumentError(f"must have {segments[0].vectors.shape[1]} dimensions", field="query_vector")
    masks: Sequence[Mask | None] = allowed or [None] * len(segments)
    # Each segment is first asked for a generous share, and for all only if its whole share was among the nearest.
    total = sum(segment.live_count for segment in segments)
    shares = [
        limit if segment.graph is None else min(2 * limit * segment.live_count // total + 8, limit)
        for segment in segments
    ]
    found = [segment.nearest(vector, share, mask) for segment, share, mask in zip(segments, shares, masks, strict=True)]
    least = _cut_off(found, limit)
    for at, (_, cosines) in enumerate(found):
        if len(cosines) == shares[at] < limit and cosines.min() >= least:
            found[at] = segments[at].nearest(vector, limit, masks[at])
            least = _cut_off(found, limit)
    best = []
    for segment, (positions, cosines) in zip(segments, found, strict=True):
        kept = positions[is_near := cosines >= least]
        best.append((segment.keys[kept], segment.versions[kept], cosines[is_near]))
    return Neighbours(*(best[0] if len(best) == 1 else map(np.concatenate, zip(*best, strict=True))))


def _cut_off(found: Sequence[tuple[Numbers, Matrix]], limit: int) -> float:
    if sum(len(cosines) for _, cosines in found) <= limit:
        return -np.inf
    return float(np.partition(np.concatenate([cosines for _, cosines in found]), -limit)[-limit]) - TIE
