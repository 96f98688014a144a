"""From recalled lists and a reranker's scores to the final order. All of it is pure, and `eval` replays it."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from shortlist.models.settings import Scale
from shortlist.pipeline.fusion import fuse, recall_support
from shortlist.text.scripts import script_of
from shortlist.values.collections import DENSE, Fusion
from shortlist.values.documents import Key, Passage
from shortlist.values.requests import Ranking
from shortlist.values.results import Evidence, Recalled

_SMALLEST_PROBABILITY = 1e-12
_SAMPLED_CHARACTERS = 1_000
_NEAR = 5
# As the built-in rerankers' prior has it.
_LOGITS_PER_SUPPORT = 15


class FusedRecall[K: (str, Key)]:
    """The channels' lists as one. `scores` is best first."""

    def __init__(self, recalled: Sequence[Recalled[K]], fusion: Fusion) -> None:
        # A channel of weight 0 still gives the order when it is the only one left.
        has_weight = any(fusion.weight(ranked.channel) for ranked in recalled)
        self._rankings: list[Ranking[K]] = [
            Ranking.of(
                ranked.matches,
                fusion.weight(ranked.channel) if has_weight else 1,
                fusion.dense_spread if ranked.channel == DENSE else 0,
            )
            for ranked in recalled
        ]
        self.scores: dict[K, float] = fuse(self._rankings, fusion)
        self._supports: tuple[Mapping[K, float], Mapping[K, float]] | None = None

    def support(self, id_: K, is_foreign: bool) -> float:
        """Keywords cannot find a passage in another script, so their silence is not held against it."""
        if self._supports is None:
            # Only margins of a known spread can stand in for those of both channels.
            dense = [ranking for ranking in self._rankings if ranking.spread and ranking.weight]
            self._supports = recall_support(self._rankings), recall_support(dense)
        by_all, by_dense = self._supports
        return max(by_all[id_], by_dense.get(id_, 0)) if is_foreign else by_all[id_]

    def boosted(self, boosts: Mapping[K, float]) -> list[K]:
        """The fused order of these ids, as their boosts change it.

        Ranks cannot tell a near tie from a gulf, so boosts are weighed against support, kept falling along that order.
        """
        ids = [id_ for id_ in self.scores if id_ in boosts]
        falling = accumulate((self.support(id_, False) for id_ in ids), min)
        strengths = {
            id_: _LOGITS_PER_SUPPORT * support + boosts[id_] for id_, support in zip(ids, falling, strict=True)
        }
        return sorted(ids, key=lambda id_: -strengths[id_])


class Interleaved[K: (str, Key)](FusedRecall[K]):
    """Recalls whose scores cannot be compared, as one: by the RRF of their fused orders."""

    def __init__(self, parts: Sequence[FusedRecall[K]]) -> None:
        self._part_of: dict[K, FusedRecall[K]] = {id_: part for part in parts for id_ in part.scores}
        self.scores = fuse([Ranking(list(part.scores)) for part in parts], Fusion())

    def support(self, id_: K, is_foreign: bool) -> float:
        return self._part_of[id_].support(id_, is_foreign)

    def boosted(self, boosts: Mapping[K, float]) -> list[K]:
        return list(fuse([Ranking(part.boosted(boosts)) for part in set(self._part_of.values())], Fusion()))


@dataclass(slots=True)
class Judgement:
    """`score` is what a threshold is held against. `logit` orders alike, on a scale to which a prior can be added."""

    score: float
    logit: float


@dataclass(slots=True)
class Verdict:
    """A reranker's judgements, by candidate position, and the settings that go with that reranker.

    `is_complete` when no channel was lost and every candidate that has any text was judged.
    """

    judgements: Mapping[int, Judgement]
    is_complete: bool = False
    min_score: float | None = None
    prior: float = 0
    checked_only: bool = False


@dataclass(slots=True)
class Ordering:
    """Candidates are named by position. `strengths` has the scored ones, best first, whether kept or not."""

    kept: list[int]
    strengths: dict[int, float]
    evidence: Evidence


def judge(value: float, scale: Scale) -> Judgement:
    if scale == "logit":
        return Judgement(math.exp(min(value, 0)) / (1 + math.exp(-abs(value))), value)
    if scale == "probability" and 0 <= value <= 1:
        return Judgement(value, math.log(max(value, _SMALLEST_PROBABILITY) / max(1 - value, _SMALLEST_PROBABILITY)))
    return Judgement(value, value)


def foreign_to[K: (str, Key)](query: str, texts: Mapping[K, str]) -> set[K]:
    """The ids of the texts that are in another script than the query."""
    script = script_of(query)
    return {id_ for id_, text in texts.items() if script_of(text[:_SAMPLED_CHARACTERS]) != script}


def mark_distant[K: (str, Key)](passages: Mapping[K, Passage], recalled: Sequence[Recalled[K]]) -> list[Passage]:
    """Marks the passages that dense recall did not put in its first five. Without dense recall, none is marked."""
    near = {id_ for ranked in recalled if ranked.channel == DENSE for id_, _ in ranked.matches[:_NEAR]}
    return [replace(passage, is_distant=bool(near) and id_ not in near) for id_, passage in passages.items()]


def rank[K: (str, Key)](
    candidates: Sequence[K],
    verdict: Verdict,
    top_k: int | None,
    fused: FusedRecall[K] | None = None,
    foreign: Container[K] = (),
    boosts: Mapping[K, float] | None = None,
) -> Ordering:
    """Orders candidates, given by id in fused order, and holds them against the threshold.

    Scored ones come first, then the rest as they were. The prior and boosts apply only with `fused`.
    """
    judged = verdict.judgements
    strengths = {position: judgement.score for position, judgement in judged.items()}
    if fused and (verdict.prior or boosts):
        lifts = [verdict.prior * fused.support(id_, id_ in foreign) + (boosts or {}).get(id_, 0) for id_ in candidates]
        strengths = {at: judgement.logit + lifts[at] for at, judgement in judged.items()}
    scored = sorted(judged, key=lambda position: (-strengths[position], -judged[position].logit, position))
    unscored = [position for position in range(len(candidates)) if position not in judged]
    kept, evidence = _apply_threshold(scored, unscored, verdict, top_k or len(candidates))
    return Ordering(kept, {position: strengths[position] for position in scored}, evidence)


def _apply_threshold(
    scored: list[int], unscored: list[int], verdict: Verdict, top_k: int
) -> tuple[list[int], Evidence]:
    if verdict.min_score is None:
        return ([], Evidence.INCONCLUSIVE) if verdict.checked_only else (scored + unscored, Evidence.UNCHECKED)
    if passed := [position for position in scored if verdict.judgements[position].score >= verdict.min_score]:
        return passed, Evidence.SUFFICIENT
    if verdict.is_complete:
        return [], Evidence.INSUFFICIENT
    return [position for position in unscored if position < top_k and not verdict.checked_only], Evidence.INCONCLUSIVE
