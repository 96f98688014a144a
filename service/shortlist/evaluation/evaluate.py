"""One evaluation: the table, the sweep, the threshold, and the questions that reranking moved most."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from google.protobuf import json_format

from shortlist.evaluation import metrics, sweep
from shortlist.evaluation.calibration import Calibration, calibrate
from shortlist.evaluation.metrics import Gain, Grader
from shortlist.evaluation.plan import Plan
from shortlist.evaluation.probing import Prober, Trial
from shortlist.evaluation.questions import Question
from shortlist.models.settings import RerankerSettings
from shortlist.rpc.ranking import read_fusion, read_settings, settings_message
from shortlist.v1.index_pb2 import Collection
from shortlist.values.collections import CHANNELS, KEYWORD, NO_EMBEDDER, NOOP, Fusion

Track = Callable[[Sequence[Question]], Iterable[Question]]

_MOVED_SHOWN = 8
_LEAST_TO_SWEEP = 10


@dataclass(frozen=True, slots=True)
class Row:
    """Every figure leaves out the `degraded` calls. The gain is in nDCG@10, over the baseline row."""

    system: str
    questions: int
    degraded: int
    recall_at_5: float | None
    mrr_at_10: float | None
    ndcg_at_10: float | None
    gain: Gain | None
    p50_ms: float | None
    p95_ms: float | None
    tokens_per_query: float
    cost_per_1000_queries: float | None


@dataclass(frozen=True, slots=True)
class Advice:
    """`ranking` is the API's RankingSettings as JSON."""

    reranker: str
    questions: int
    sweep: sweep.Sweep
    calibration: Calibration
    ranking: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Moved:
    """The first document before and after reranking."""

    question: str
    ndcg_before: float
    ndcg_after: float
    first_before: str
    first_after: str


@dataclass(frozen=True, slots=True)
class Evaluation:
    dataset: str
    questions: int
    baseline: str
    rows: Sequence[Row]
    advice: Sequence[Advice]
    helped: Sequence[Moved]
    hurt: Sequence[Moved]


class Evaluator:
    def __init__(
        self,
        prober: Prober,
        plan: Plan,
        questions: Sequence[Question],
        rerankers: Mapping[str, RerankerSettings],
        track: Track,
    ):
        self._prober = prober
        self._plan = plan
        self._questions = questions
        self._rerankers = rerankers
        self._track = track
        self._grader = Grader(questions)

    def of_collection(self, collection: Collection) -> Evaluation:
        channels = [KEYWORD] if collection.embedder == NO_EMBEDDER else CHANNELS
        plain: list[tuple[Trial, dict[str, Any]]]
        plain = [(Trial(channel), {"channels": [channel], "reranker": NOOP}) for channel in channels]
        fused = Trial("fused")
        reranked = [Trial(name) for name in self._plan.rerankers]
        ways = [*plain, (fused, {"reranker": NOOP}), *((each, {"reranker": each.name}) for each in reranked)]
        fusion = read_fusion(collection.default_fusion, CHANNELS)
        replayable: list[dict[str, sweep.Replayable]] = [{} for _ in reranked]
        for trial in reranked:
            # Waits for the models to load, which is no part of a query's latency.
            Trial("").record(
                self._questions[0], partial(self._prober.retrieve, self._questions[0], reranker=trial.name)
            )
        for question in self._track(self._questions):
            for trial, fields in ways:
                trial.record(question, partial(self._prober.retrieve, question, **fields))
            if self._plan.max_depth:
                self._score_pool(question, fusion, reranked, replayable)
        advice = [
            self._advise(trial, scored, collection, fusion)
            for trial, scored in zip(reranked, replayable, strict=True)
            if len(scored) >= _LEAST_TO_SWEEP
        ]
        reranked = [trial for trial in reranked if trial.reranker != NOOP or trial.degraded]
        return self._conclude([trial for trial, _ in plain], fused, reranked, advice, self._prober.passages)

    def of_lists(self, lists: Mapping[str, Sequence[str]], passages: Mapping[str, str]) -> Evaluation:
        given, reranked = Trial("as given"), [Trial(name) for name in self._plan.rerankers]
        for trial in reranked:
            self._prober.rerank(self._questions[0], {"warm": "up"}, trial.name, cached=False)
        for question in self._track(self._questions):
            given.rankings[question.id] = list(lists.get(question.id, ()))
            candidates = {id_: passages[id_] for id_ in given.rankings[question.id]}
            for trial in reranked:
                trial.record(question, partial(self._prober.rerank, question, candidates, trial.name, cached=False))
        return self._conclude([], given, reranked, [], lambda _: passages)

    def _score_pool(
        self, question: Question, fusion: Fusion, trials: Sequence[Trial], into: Sequence[dict[str, sweep.Replayable]]
    ) -> None:
        answered = [
            (trial, scored) for trial, scored in zip(trials, into, strict=True) if question.id in trial.rankings
        ]
        lists = self._prober.channel_lists(question) if answered else None
        if lists is None:
            return
        passages = self._prober.passages(sweep.pool(lists, fusion, sweep.depths_up_to(self._plan.max_depth)[-1]))
        for trial, scored in answered:
            # One call, so that scores which are only relative to a call can be compared too.
            response = self._prober.rerank(question, passages, trial.reranker, cached=True)
            if trial.reranker != NOOP and not response.degradations:
                scored[question.id] = sweep.Replayable(lists, {each.id: each.rerank_score for each in response.results})

    def _advise(
        self, trial: Trial, scored: Mapping[str, sweep.Replayable], collection: Collection, fusion: Fusion
    ) -> Advice:
        ids = list(scored)
        halves = (ids[::2], ids[1::2])
        prior = self._rerankers[trial.reranker].prior if trial.reranker in self._rerankers else 0
        prior = collection.ranking.prior if collection.ranking.HasField("prior") else prior
        swept = sweep.sweep(
            scored, halves, fusion, prior, self._grader.grade(trial.rankings), self._plan.max_depth, self._grader
        )
        knee, relevant = swept.knee, {question.id: question.relevant for question in self._questions}

        def judged(id_: str) -> list[tuple[float, bool]]:
            ranking = next(sweep.replay(scored[id_], knee.fusion, [knee.depth], [knee.prior]))
            return [(scored[id_].scores[doc], doc in relevant[id_]) for doc in ranking if doc in scored[id_].scores]

        calibration = calibrate(list(map(judged, halves[0])), list(map(judged, halves[1])), self._plan.precision)
        settings = replace(
            read_settings(collection.ranking),
            fusion=knee.fusion,
            candidates=knee.depth,
            prior=knee.prior,
            min_rerank_score=calibration.held_out.threshold if calibration.held_out else None,
        )
        ranking = json_format.MessageToDict(settings_message(settings), preserving_proto_field_name=True)
        return Advice(trial.reranker, len(scored), swept, calibration, ranking)

    def _conclude(
        self,
        channels: Sequence[Trial],
        baseline: Trial,
        reranked: Sequence[Trial],
        advice: Sequence[Advice],
        passages: Callable[[Sequence[str]], Mapping[str, str]],
    ) -> Evaluation:
        rows = [self._row(trial, trial.name, baseline) for trial in (*channels, baseline)]
        rows += [
            self._row(each, f"rerank {each.name or each.reranker}".removesuffix(f" {NOOP}"), baseline)
            for each in reranked
        ]
        helped, hurt = self._most_moved(baseline, reranked[0], passages) if reranked else ([], [])
        return Evaluation(
            self._plan.path.resolve().name, len(self._questions), baseline.name, rows, advice, helped, hurt
        )

    def _row(self, trial: Trial, system: str, baseline: Trial) -> Row:
        ndcg, settings = self._grader.grade(trial.rankings), self._rerankers.get(trial.reranker)
        price = settings.price_per_million_tokens if settings else 0
        p50, p95 = np.percentile(trial.seconds, (50, 95)) * 1000 if trial.seconds else (None, None)
        tokens = trial.tokens / max(len(trial.rankings), 1)
        return Row(
            system=system,
            questions=len(trial.rankings),
            degraded=trial.degraded,
            recall_at_5=metrics.mean(self._grader.grade(trial.rankings, metrics.RECALL)),
            mrr_at_10=metrics.mean(self._grader.grade(trial.rankings, metrics.MRR)),
            ndcg_at_10=metrics.mean(ndcg),
            gain=None if trial is baseline else metrics.gain(ndcg, self._grader.grade(baseline.rankings)),
            p50_ms=p50,
            p95_ms=p95,
            tokens_per_query=tokens,
            cost_per_1000_queries=tokens * price / 1000 if price else None,
        )

    def _most_moved(
        self, baseline: Trial, reranked: Trial, passages: Callable[[Sequence[str]], Mapping[str, str]]
    ) -> tuple[list[Moved], list[Moved]]:
        before, after = self._grader.grade(baseline.rankings), self._grader.grade(reranked.rankings)
        changes = {
            each.id: after[each.id] - before[each.id]
            for each in self._questions
            if each.id in before and each.id in after
        }
        texts = {question.id: question.text for question in self._questions}

        def moved(direction: int) -> list[Moved]:
            ids = sorted((id_ for id_ in changes if changes[id_] * direction > 0), key=lambda id_: -abs(changes[id_]))
            firsts = {id_: [trial.rankings[id_][0] for trial in (baseline, reranked)] for id_ in ids[:_MOVED_SHOWN]}
            shown = passages([doc for pair in firsts.values() for doc in pair])
            return [
                Moved(texts[id_], before[id_], after[id_], *(shown.get(doc, doc)[:240] for doc in pair))
                for id_, pair in firsts.items()
            ]

        return moved(1), moved(-1)
