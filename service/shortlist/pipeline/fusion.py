"""Merges rankings into one."""

from collections import defaultdict
from collections.abc import Sequence
from math import fsum, sqrt
from operator import itemgetter

from shortlist.values.checkpoints import checkpointed
from shortlist.values.collections import Fusion
from shortlist.values.documents import Key
from shortlist.values.requests import MIN_RECALLED, Ranking


def fuse[K: (str, Key)](rankings: Sequence[Ranking[K]], fusion: Fusion) -> dict[K, float]:
    """Each id's fused score, best first and equal scores by id."""
    parts: defaultdict[K, list[float]] = defaultdict(list)
    for ranking in checkpointed(rankings):
        if ranking.ids:
            for id_, part in zip(ranking.ids, _contributions(ranking, fusion), strict=True):
                parts[id_].append(part)
    # fsum is exact, so the order of the rankings cannot break a tie.
    return dict(sorted(sorted(zip(parts, map(fsum, parts.values()), strict=True)), key=itemgetter(1), reverse=True))


def recall_support[K: (str, Key)](rankings: Sequence[Ranking[K]]) -> dict[K, float]:
    """How strongly recall backs each id, from 0 to about 1: its weighted mean margin.

    Unlike a rank, this knows whether the leader is far ahead or barely, which is what a reranker should defer to.
    """
    total = fsum(ranking.weight for ranking in rankings)
    return {id_: score / total for id_, score in fuse(rankings, Fusion("margin")).items()}


def _contributions[K: (str, Key)](ranking: Ranking[K], fusion: Fusion) -> list[float]:
    weight, scores = ranking.weight, ranking.scores
    if fusion.method == "rrf":
        if fusion.by_lead:
            weight *= max(_margins(ranking))
        k = fusion.k
        return [weight / (k + rank) for rank in range(1, len(ranking.ids) + 1)]
    if fusion.method == "margin":
        return [weight * margin for margin in _margins(ranking)]
    lowest, highest = min(scores), max(scores)
    if fusion.method == "min_max":
        return [weight * (score - lowest) / (highest - lowest) if highest > lowest else weight for score in scores]
    if highest == lowest:
        return [weight / 2] * len(scores)
    mean = fsum(scores) / len(scores)
    deviation = sqrt(fsum((score - mean) ** 2 for score in scores) / (len(scores) - 1))
    return [weight * max(0.5 + (score - mean) / (6 * deviation), 0) for score in scores]


def _margins[K: (str, Key)](ranking: Ranking[K]) -> list[float]:
    scores, lowest = ranking.scores, min(ranking.scores)
    if ranking.spread:
        return [(score - lowest) / ranking.spread for score in scores]
    # What the channel did not recall scores no more than its last hit, or nothing if it recalled all it could.
    floor = lowest if len(scores) >= MIN_RECALLED else min(lowest, 0)
    span = max(scores) - min(floor, 0) or 1
    return [(score - floor) / span for score in scores]
