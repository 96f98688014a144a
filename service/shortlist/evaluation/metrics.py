"""Ranking metrics, from ir-measures, and confidence intervals, from SciPy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import ir_measures
from scipy import stats

from shortlist.evaluation.questions import Question

CUTOFF = 10
NDCG = ir_measures.nDCG @ CUTOFF
MRR = ir_measures.RR
RECALL = ir_measures.R @ 5

# By question id.
Rankings = Mapping[str, Sequence[str]]
Values = Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Gain:
    """A mean difference with its 95% confidence interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.3f} [{self.low:+.3f}, {self.high:+.3f}]"


class Grader:
    def __init__(self, questions: Sequence[Question]) -> None:
        self._judged = {question.id: dict(question.relevant) for question in questions if question.relevant}
        self._questions = {question.id: question for question in questions}
        self._evaluators = {measure: ir_measures.evaluator([measure], self._judged) for measure in (NDCG, MRR, RECALL)}

    def grade(self, rankings: Rankings, measure: object = NDCG) -> dict[str, float]:
        """A value for each ranked question that has relevant documents."""
        answers = {id_: self._questions[id_].as_answers(docs[:CUTOFF]) for id_, docs in rankings.items()}
        run = {id_: {doc: -float(rank) for rank, doc in enumerate(docs)} for id_, docs in answers.items()}
        found = {metric.query_id: metric.value for metric in self._evaluators[measure].iter_calc(run)}
        return {id_: found.get(id_, 0.0) for id_ in rankings if id_ in self._judged}


def mean(values: Values, among: Sequence[str] | None = None) -> float | None:
    chosen = [values[id_] for id_ in (values if among is None else among) if id_ in values]
    return fmean(chosen) if chosen else None


def gain(values: Values, baseline: Values, among: Sequence[str] | None = None) -> Gain | None:
    """By a paired t interval over the questions that both have. None with fewer than two."""
    differences = [values[id_] - baseline[id_] for id_ in among or values if id_ in values and id_ in baseline]
    if len(differences) < 2:
        return None
    average = fmean(differences)
    margin = (
        float(stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)) if len(set(differences)) > 1 else 0
    )
    return Gain(average, average - margin, average + margin)
