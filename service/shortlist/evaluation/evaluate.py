"""One evaluation: the table, the sweep, the threshold, and the questions that reranking moved most."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shortlist.evaluation import metrics
from shortlist.evaluation.advice import Advice, Advisor
from shortlist.evaluation.metrics import Gain, Grader
from shortlist.evaluation.plan import Plan
from shortlist.evaluation.probing import Prober, Trial
from shortlist.evaluation.questions import Question
from shortlist.v1.index_pb2 import Collection
from shortlist.values.collections import KEYWORD, NO_EMBEDDER, NOOP

Track = Callable[[Sequence[Question]], Iterable[Question]]

_MOVED_SHOWN = 8
_SHOWN_CHARACTERS = 240


@dataclass(frozen=True, slots=True)
class SystemResult:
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
class Moved:
    """The first document before and after reranking."""

    question: str
    ndcg_before: float
    ndcg_after: float
    first_before: str
    first_after: str


@dataclass(frozen=True, slots=True)
class Missed:
    """A question with no expected answer in the first ten, and what came first instead."""

    question: str
    expected: Sequence[str]
    first: str


@dataclass(frozen=True, slots=True)
class Evaluation:
    dataset: str
    questions: int
    baseline: str
    rows: Sequence[SystemResult]
    advice: Sequence[Advice]
    helped: Sequence[Moved]
    hurt: Sequence[Moved]
    missed: Sequence[Missed]


class Evaluator:
    """Asks every question in every way, and draws up the evaluation."""

    def __init__(
        self,
        prober: Prober,
        plan: Plan,
        questions: Sequence[Question],
        prices_per_million_tokens: Mapping[str, float],
        track: Track,
        say: Callable[[str], None],
    ):
        self._prober = prober
        self._plan = plan
        self._questions = questions
        self._prices = prices_per_million_tokens
        self._track = track
        self._say = say
        self._grader = Grader(questions)

    def of_collection(self, collection: Collection) -> Evaluation:
        channels = [KEYWORD] if collection.embedder == NO_EMBEDDER else list(collection.channels)
        plain: list[tuple[Trial, dict[str, Any]]]
        plain = [(Trial(channel), {"channels": [channel], "reranker": NOOP}) for channel in channels]
        fused = Trial("fused")
        reranked = [Trial(name) for name in self._plan.rerankers]
        ways = [*plain, (fused, {"reranker": NOOP}), *((trial, {"reranker": trial.name}) for trial in reranked)]
        for trial in reranked:
            # Waits for the models to load, which is no part of a query's latency.
            ask = partial(self._prober.retrieve, self._questions[0], reranker=trial.name)
            Trial("").record(self._questions[0], ask)
        advisor = Advisor(self._prober, self._plan, self._questions, collection, channels, reranked, self._say)
        for question in self._track(self._questions):
            for trial, fields in ways:
                trial.record(question, partial(self._prober.retrieve, question, **fields))
            advisor.score_pool(question)
        advice = advisor.advise(self._grader)
        reranked = [trial for trial in reranked if trial.reranker != NOOP or trial.degraded]
        return self._conclude([trial for trial, _ in plain], fused, reranked, advice, self._whole_passages)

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

    def _whole_passages(self, ids: Sequence[str]) -> dict[str, str]:
        return {id_: passage.whole for id_, passage in self._prober.passages(ids).items()}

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
            self._row(trial, f"rerank {trial.name or trial.reranker}".removesuffix(f" {NOOP}"), baseline)
            for trial in reranked
        ]
        helped, hurt = self._most_moved(baseline, reranked[0], passages) if reranked else ([], [])
        missed = self._missed([baseline, *reranked][-1], passages)
        dataset = self._plan.path.resolve().name
        return Evaluation(dataset, len(self._questions), baseline.name, rows, advice, helped, hurt, missed)

    def _missed(self, trial: Trial, passages: Callable[[Sequence[str]], Mapping[str, str]]) -> list[Missed]:
        ndcg = self._grader.grade(trial.rankings)
        missed = [question for question in self._questions if ndcg.get(question.id) == 0]
        firsts = {question.id: first for question in missed for first in trial.rankings[question.id][:1]}
        shown = passages(list(firsts.values()))
        return [
            Missed(
                question.text, list(question.relevant), shown.get(firsts.get(question.id, ""), "")[:_SHOWN_CHARACTERS]
            )
            for question in missed
        ]

    def _row(self, trial: Trial, system: str, baseline: Trial) -> SystemResult:
        ndcg = self._grader.grade(trial.rankings)
        price = self._prices.get(trial.reranker, 0)
        p50, p95 = np.percentile(trial.seconds, (50, 95)) * 1000 if trial.seconds else (None, None)
        tokens = trial.tokens / max(len(trial.rankings), 1)
        return SystemResult(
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
            question.id: after[question.id] - before[question.id]
            for question in self._questions
            if question.id in before and question.id in after
        }
        texts = {question.id: question.text for question in self._questions}

        def moved(direction: int) -> list[Moved]:
            ids = sorted((id_ for id_ in changes if changes[id_] * direction > 0), key=lambda id_: -abs(changes[id_]))
            firsts = {id_: [trial.rankings[id_][0] for trial in (baseline, reranked)] for id_ in ids[:_MOVED_SHOWN]}
            shown = passages([doc for pair in firsts.values() for doc in pair])
            return [
                Moved(texts[id_], before[id_], after[id_], *(shown.get(doc, doc)[:_SHOWN_CHARACTERS] for doc in pair))
                for id_, pair in firsts.items()
            ]

        return moved(1), moved(-1)
