"""Replays the pipeline's own fusion and ordering over one set of model scores, to find better settings.

Settings are chosen on one half of the questions and judged on the other.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from shortlist.evaluation.metrics import Gain, Grader, Values, gain, mean
from shortlist.pipeline.ranking import FusedRecall, Judgement, Verdict, rank
from shortlist.values.collections import DENSE, KEYWORD, Fusion
from shortlist.values.requests import DEFAULT_CANDIDATES, NO_THRESHOLD
from shortlist.values.results import Recalled

_DEPTHS = (10, 15, 20, 30, 40, 50)
_PRIORS = (0.0, 5.0, 10.0, 15.0, 25.0)
_FUSIONS = (
    Fusion(),
    *(Fusion("rrf", 2, {KEYWORD: 1, DENSE: weight}, by_lead) for by_lead in (False, True) for weight in (0.5, 1, 2)),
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


@dataclass(frozen=True, slots=True)
class Replayable:
    """One question's recall, and the model's score for every document that any setting would rerank."""

    recalled: Sequence[Recalled[str]]
    judgements: Mapping[str, Judgement]
    foreign: Container[str]
    boosts: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class DepthPoint:
    depth: int
    tuning: float | None
    held_out: float | None


@dataclass(frozen=True, slots=True)
class Sweep:
    """`curve` has the best setting at each depth. The rest is held out; the gain is over the present settings."""

    curve: Sequence[DepthPoint]
    knee: Setting
    held_out_ndcg: float | None
    held_out_gain: Gain | None
    textbook_ndcg: float | None

    @property
    def is_worth_applying(self) -> bool:
        """Not when the knee did clearly worse than the present settings on the questions that it was not chosen on."""
        return self.held_out_gain is None or self.held_out_gain.high >= 0


def depths_up_to(most: int) -> list[int]:
    return sorted({*(depth for depth in _DEPTHS if depth < most), max(most, _DEPTHS[0])})


def pool(recalled: Sequence[Recalled[str]], boosts: Mapping[str, float], current: Fusion, depth: int) -> list[str]:
    fused = (_in_order(FusedRecall(recalled, fusion), boosts) for fusion in _fusions(current))
    return list(dict.fromkeys(id_ for scores in fused for id_ in islice(scores, depth)))


def replay(question: Replayable, fusion: Fusion, depths: Sequence[int], priors: Sequence[float]) -> Iterator[list[str]]:
    """The ranking for each depth, and within it each prior."""
    fused, judged = FusedRecall(question.recalled, fusion), question.judgements
    for depth in depths:
        candidates = list(islice(_in_order(fused, question.boosts), depth))
        judgements = {position: judged[id_] for position, id_ in enumerate(candidates) if id_ in judged}
        for prior in priors:
            ordering = rank(
                candidates,
                Verdict(judgements, True, NO_THRESHOLD, prior),
                None,
                fused,
                question.foreign,
                question.boosts,
            )
            yield [candidates[position] for position in ordering.kept]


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
    for fusion in _fusions(current):
        replays = {id_: list(replay(question, fusion, depths, priors)) for id_, question in questions.items()}
        settings = [Setting(depth, fusion, prior) for depth in depths for prior in priors]
        results += [
            (setting, grader.grade({id_: replays[id_][at] for id_ in replays})) for at, setting in enumerate(settings)
        ]

    def merit(result: tuple[Setting, Values]) -> float:
        # Among so many settings one always wins by luck, so a change must win clearly.
        setting, values = result
        return (mean(values, tuning) or 0) + _NEGLIGIBLE * (
            setting.fusion is current and setting.prior == current_prior
        )

    best = [max((result for result in results if result[0].depth == depth), key=merit) for depth in depths]
    knee, values = next(entry for entry in best if merit(entry) >= max(map(merit, best)) - _NEGLIGIBLE)
    textbook = Setting(DEFAULT_CANDIDATES, Fusion().over(current), 0)
    return Sweep(
        [DepthPoint(setting.depth, mean(entry, tuning), mean(entry, held_out)) for setting, entry in best],
        knee,
        mean(values, held_out),
        gain(values, as_is, held_out),
        next((mean(result, held_out) for setting, result in results if setting == textbook), None),
    )


def _in_order(fused: FusedRecall[str], boosts: Mapping[str, float]) -> Iterable[str]:
    return fused.boosted(boosts) if boosts else fused.scores


def _fusions(current: Fusion) -> list[Fusion]:
    return [current, *(fusion.over(current) for fusion in _FUSIONS)]
