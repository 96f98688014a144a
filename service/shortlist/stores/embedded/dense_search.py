"""Dense search within a scope, by whichever way suits how many documents the scope has."""

import numpy as np
from tantivy import Query

from shortlist.stores.embedded.keyword_index import KeywordSearcher
from shortlist.stores.embedded.vector_segments import Neighbours, Segments, nearest
from shortlist.values.vectors import Vector

# Listing the documents in scope costs about as much for this many as checking the nearest does.
_LIST_UP_TO = 2_048
_MOST_CHECKED = 8_192
_SURPLUS = 1.6


def nearest_in_scope(
    segments: Segments, searcher: KeywordSearcher, restriction: Query | None, vector: Vector, limit: int
) -> list[tuple[int, float]]:
    """Keys and cosines."""
    if not segments:
        return []
    if restriction is None:
        return _pairs(nearest(segments, vector, limit))
    in_scope = searcher.count(restriction)
    if not in_scope:
        return []
    vectors = sum(segment.live_count for segment in segments)
    worth_checking = max(int(limit * _SURPLUS * vectors / in_scope), limit)
    if in_scope > _LIST_UP_TO and worth_checking <= min(_MOST_CHECKED, in_scope // 4):
        near = nearest(segments, vector, worth_checking)
        passed = np.isin(near.versions, searcher.versions_among(restriction, near.versions.tolist()))
        # Too few pass when the documents in scope lie far from the query; then they are listed after all.
        if np.count_nonzero(passed) >= limit:
            return _pairs(Neighbours(near.keys[passed], near.versions[passed], near.cosines[passed]))
    return _pairs(nearest(segments, vector, limit, searcher.versions(restriction, in_scope)))


def _pairs(near: Neighbours) -> list[tuple[int, float]]:
    return list(zip(near.keys.tolist(), near.cosines.tolist(), strict=True))
