"""Fuses what was recalled. Lists of collections with one store and embedder are merged first; others take turns."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from shortlist.pipeline.ranking import FusedRecall, Interleaved
from shortlist.values.collections import KEYWORD, Collection, Fusion
from shortlist.values.documents import Key
from shortlist.values.results import Recalled


def scale_of(collection: Collection) -> tuple[str, str]:
    """Equal for collections whose cosines can be compared."""
    return collection.store, collection.vector_space


def fuse_collections(
    recalled: Sequence[Sequence[Recalled[Key]]],
    collections: Sequence[Collection],
    fusion_of: Callable[[Collection], Fusion],
    limit: int,
) -> FusedRecall[Key]:
    """`recalled` has the lists of each collection. Each scale is fused as its first collection says."""
    fused = []
    for scale in dict.fromkeys(map(scale_of, collections)):
        numbers = [number for number, collection in enumerate(collections) if scale_of(collection) == scale]
        alike: defaultdict[tuple[str, int], list[Recalled[Key]]] = defaultdict(list)
        for ranked in (ranked for number in numbers for ranked in recalled[number]):
            alike[ranked.channel, ranked.variant].append(ranked)
        merged = [_merged(lists, limit) for lists in alike.values()]
        fused.append(FusedRecall(merged, fusion_of(collections[numbers[0]])))
    fused = [each for each in fused if each.scores] or fused[:1]
    return fused[0] if len(fused) == 1 else Interleaved(fused)


def _merged(lists: Sequence[Recalled[Key]], limit: int) -> Recalled[Key]:
    """Among equal scores, the collections take turns."""
    if len(lists) == 1:
        return lists[0]
    entries = []
    for ranked in (ranked for ranked in lists if ranked.matches):
        # Cosines compare, but BM25 does not: a word is common in the very collection that is all about it.
        unit = best if ranked.channel == KEYWORD and (best := ranked.matches[0][1]) > 0 else 1
        entries += [(-score / unit, rank, key) for rank, (key, score) in enumerate(ranked.matches)]
    return Recalled(lists[0].channel, lists[0].variant, [(key, -score) for score, _, key in sorted(entries)[:limit]])
