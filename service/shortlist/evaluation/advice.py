"""Settings for each reranker that was tried, as a change that `shortlist collections update` takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from google.protobuf import json_format

from shortlist.evaluation import sweep
from shortlist.evaluation.calibration import Calibration, calibrate
from shortlist.evaluation.metrics import Grader
from shortlist.evaluation.plan import Plan
from shortlist.evaluation.probing import Prober, Trial
from shortlist.evaluation.questions import Question
from shortlist.pipeline.ranking import Judgement, foreign_to, mark_distant
from shortlist.text.excerpts import Excerpter
from shortlist.text.synonyms import Glosser, Thesaurus
from shortlist.v1 import report_pb2
from shortlist.v1.index_pb2 import Collection
from shortlist.values.collections import CHANNELS, NOOP, Fusion
from shortlist.values.requests import DEFAULT_CANDIDATES
from shortlist.wire.ranking import fusion_message, read_fusion, read_settings

_MIN_QUESTIONS = 10


@dataclass(frozen=True, slots=True)
class Advice:
    """`ranking` is a change to the API's RankingSettings, as JSON."""

    reranker: str
    questions: int
    sweep: sweep.Sweep
    calibration: Calibration
    ranking: Mapping[str, Any]
    heads_the_chain: bool


@dataclass(slots=True)
class _Subject:
    """A reranker that is to get advice, and its scores by question."""

    trial: Trial
    scored: dict[str, sweep.Replayable] = field(default_factory=dict)


class Advisor:
    """Where it can give no advice it says why, and as early as it can, since scoring may cost money."""

    def __init__(
        self,
        prober: Prober,
        plan: Plan,
        questions: Sequence[Question],
        collection: Collection,
        channels: Sequence[str],
        trials: Sequence[Trial],
        say: Callable[[str], None],
    ) -> None:
        self._prober = prober
        self._plan = plan
        self._questions = questions
        self._collection = collection
        self._channels = channels
        self._say = say
        self._fusion = read_fusion(collection.default_fusion, CHANNELS)
        self._thesaurus = Thesaurus(
            read_settings(collection.ranking, collection.reranker).synonyms, collection.language
        )
        self._subjects = [_Subject(trial) for trial in trials if trial.name != NOOP and plan.max_depth]
        if self._subjects and len(questions) < _MIN_QUESTIONS:
            say(f"no advice: it takes at least {_MIN_QUESTIONS} questions")
            self._subjects = []

    def score_pool(self, question: Question) -> None:
        """Has each reranker score every document that any setting would give it."""
        subjects = [
            subject
            for subject in self._subjects
            if question.id in subject.trial.rankings and subject.trial.reranker != NOOP
        ]
        found = self._prober.recalled(question, self._channels) if subjects else None
        if found is None:
            return
        passages = self._prober.passages(
            sweep.pool(found.recalled, found.boosts, self._fusion, sweep.depths_up_to(self._plan.max_depth)[-1])
        )
        foreign = foreign_to(question.text, {id_: passage.text for id_, passage in passages.items()})
        glosser = Glosser(question.text, [self._thesaurus])
        glossed = mark_distant({id_: glosser.gloss(passage) for id_, passage in passages.items()}, found.recalled)
        for subject in subjects:
            excerpter = Excerpter(question.text, self._collection.language)
            read = excerpter.excerpt if subject.trial.reads_excerpts else attrgetter("whole")
            texts = {passage.id: read(passage) for passage in glossed}
            # In one request, so that scores which are only relative to a call can be compared too.
            response = self._prober.rerank(question, texts, subject.trial.reranker, cached=True)
            reasons = [degradation.reason for degradation in response.degradations]
            if not reasons:
                judgements = {
                    result.id: Judgement(result.rerank_score, result.rerank_logit) for result in response.results
                }
                subject.scored[question.id] = sweep.Replayable(found.recalled, judgements, foreign, found.boosts)
            elif report_pb2.DEGRADATION_REASON_INCOMPLETE in reasons and not subject.scored:
                self._subjects.remove(subject)
                self._say(
                    f"no advice for {subject.trial.reranker}: the sweep needs {len(passages)} passages scored for a "
                    f"question, and {response.degradations[0].detail}. Lower --max-depth, or raise its max_batch "
                    "and max_request_tokens"
                )

    def advise(self, grader: Grader) -> list[Advice]:
        advice = []
        for subject in self._subjects:
            if len(subject.scored) >= _MIN_QUESTIONS:
                advice.append(self._advise(subject.trial, subject.scored, grader))
            elif subject.trial.reranker != NOOP or subject.trial.degraded:
                name = subject.trial.name or "the configured chain"
                self._say(f"no advice for {name}: only {len(subject.scored)} questions were scored without degrading")
        return advice

    def _advise(self, trial: Trial, scored: Mapping[str, sweep.Replayable], grader: Grader) -> Advice:
        ids = list(scored)
        tuning, held_out = halves = (ids[::2], ids[1::2])
        as_is = grader.grade(trial.rankings)
        swept = sweep.sweep(scored, halves, self._fusion, trial.prior, as_is, self._plan.max_depth, grader)
        setting, is_head = swept.knee, self._heads_the_chain(trial)
        # Depth and fusion are shared, and what suits another reranker was never tried on the one that answers.
        is_changed = swept.is_worth_applying and is_head
        if not is_changed:
            depth = self._collection.ranking.candidates or DEFAULT_CANDIDATES
            setting = sweep.Setting(depth, self._fusion, trial.prior)
        is_relevant = {question.id: question.is_answered_by for question in self._questions}

        def judged(id_: str) -> list[tuple[float, bool]]:
            ranking = next(sweep.replay(scored[id_], setting.fusion, [setting.depth], [setting.prior]))
            return [(scored[id_].judgements[document].score, is_relevant[id_](document)) for document in ranking]

        calibration = calibrate(list(map(judged, tuning)), list(map(judged, held_out)), self._plan.precision)
        own: dict[str, float | None] = {"prior": setting.prior}
        if calibration.held_out:
            own["min_rerank_score"] = calibration.held_out.threshold
        change: dict[str, Any] = {"rerankers": {trial.reranker: own}}
        if is_changed:
            change |= {"candidates": setting.depth, "fusion": _as_json(setting.fusion)}
        return Advice(trial.reranker, len(scored), swept, calibration, change, is_head)

    def _heads_the_chain(self, trial: Trial) -> bool:
        return not trial.name or trial.reranker == self._collection.reranker


def _as_json(fusion: Fusion) -> dict[str, Any]:
    """With every weight and flag, so that none that the collection has now is left to stand."""
    complete = Fusion(fusion.method, fusion.k, {channel: fusion.weight(channel) for channel in CHANNELS})
    change = json_format.MessageToDict(fusion_message(complete), preserving_proto_field_name=True)
    if fusion.method == "rrf":
        change["rrf"]["by_lead"] = fusion.by_lead
    return change
