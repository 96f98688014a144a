"""Replays the pipeline's own fusion and ordering over one set of model scores, to find better settings.

Settings are chosen on one half of the questions and judged on the other.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from shortlist.evaluation.metrics import Gain, Grader, Values, gain, mean
from shortlist.evaluation.probing import ChannelLists
from shortlist.pipeline.fusion import fuse, recall_support
from shortlist.pipeline.ordering import Verdict, judge, order
from shortlist.values.collections import DENSE, KEYWORD, Fusion
from shortlist.values.requests import DEFAULT_CANDIDATES, Ranking

_DEPTHS = (10, 15, 20, 30, 40, 50)
_PRIORS = (0.0, 5.0, 10.0, 15.0, 25.0)
_FUSIONS = (
    Fusion(),
    *(Fusion("rrf", 2, {KEYWORD: 1, DENSE: weight}) for weight in (0.5, 1, 2)),
    *(
        Fusion(method, weights={KEYWORD: 1, DENSE: weight})
        for method in ("min_max", "distribution", "margin")
        for weight in (0.5, 1, 2)
    ),
)
# A difference in nDCG@10 that is worth neither deeper reranking nor a change of settings.
_NEGLIGIBLE = 0.005


@dataclass(frozen=True, slots=True)
class Setting:
    depth: int
    fusion: Fusion
    prior: float


TEXTBOOK = Setting(DEFAULT_CANDIDATES, Fusion(), 0)


@dataclass(frozen=True, slots=True)
class Replayable:
    """One question's recall, and the model's score for every document that any setting would rerank."""

    lists: ChannelLists
    scores: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class DepthPoint:
    depth: int
    tuning: float | None
    held_out: float | None


@dataclass(frozen=True, slots=True)
class Sweep:
    """`curve` has the best setting at each depth. Gains are on the held-out half, over the settings as they are."""

    curve: Sequence[DepthPoint]
    knee: Setting
    held_out_ndcg: float | None
    held_out_gain: Gain | None
    textbook_ndcg: float | None


def depths_up_to(most: int) -> list[int]:
    return sorted({*(depth for depth in _DEPTHS if depth < most), max(most, _DEPTHS[0])})


def pool(lists: ChannelLists, current: Fusion, depth: int) -> list[str]:
    fusions = (current, *_FUSIONS)
    return list(dict.fromkeys(id_ for each in fusions for id_ in islice(fuse(_rankings(lists, each), each), depth)))


def replay(question: Replayable, fusion: Fusion, depths: Sequence[int], priors: Sequence[float]) -> Iterator[list[str]]:
    """The ranking for each depth, and within it each prior."""
    rankings = _rankings(question.lists, fusion)
    fused, support = list(fuse(rankings, fusion))[: max(depths)], recall_support(rankings)
    judged = {at: judge(question.scores[id_], "probability") for at, id_ in enumerate(fused) if id_ in question.scores}
    for depth in depths:
        candidates = fused[:depth]
        within, supports = {at: each for at, each in judged.items() if at < depth}, [support[id_] for id_ in candidates]
        for prior in priors:
            yield [candidates[at] for at in order(len(candidates), Verdict(within, prior=prior), supports).kept]


def sweep(
    questions: Mapping[str, Replayable],
    halves: tuple[Sequence[str], Sequence[str]],
    current: Fusion,
    current_prior: float,
    as_is: Values,
    max_depth: int,
    grader: Grader,
) -> Sweep:
    """`as_is` is each question's nDCG@10 as the service answered it."""
    tuning, held_out = halves
    depths, priors = depths_up_to(max_depth), list(dict.fromkeys((current_prior, *_PRIORS)))
    results: list[tuple[Setting, Values]] = []
    for fusion in (current, *_FUSIONS):
        replays = {id_: list(replay(question, fusion, depths, priors)) for id_, question in questions.items()}
        settings = [Setting(depth, fusion, prior) for depth in depths for prior in priors]
        results += [
            (each, grader.grade({id_: replays[id_][at] for id_ in replays})) for at, each in enumerate(settings)
        ]

    def merit(result: tuple[Setting, Values]) -> float:
        # Among so many settings one always wins by luck, so a change must win clearly.
        setting, values = result
        return (mean(values, tuning) or 0) + _NEGLIGIBLE * (
            setting.fusion is current and setting.prior == current_prior
        )

    best = [max((each for each in results if each[0].depth == depth), key=merit) for depth in depths]
    knee, values = next(each for each in best if merit(each) >= max(map(merit, best)) - _NEGLIGIBLE)
    return Sweep(
        [DepthPoint(setting.depth, mean(each, tuning), mean(each, held_out)) for setting, each in best],
        knee,
        mean(values, held_out),
        gain(values, as_is, held_out),
        next((mean(each) for setting, each in results if setting == TEXTBOOK), None),
    )


def _rankings(lists: ChannelLists, fusion: Fusion) -> list[Ranking]:
    return [Ranking.of(matches, fusion.weight(channel)) for channel, matches in lists.items()]
