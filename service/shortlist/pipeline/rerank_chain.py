"""Tries each reranker in turn while time remains. When none answers, nothing is scored: that is Noop."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from shortlist.models.guarded_reranker import GuardedReranker
from shortlist.models.protocol import Score, Text
from shortlist.pipeline.ranking import Verdict, judge
from shortlist.pipeline.texts import Reader
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import timed
from shortlist.resilience.work import compute
from shortlist.values.collections import (
    NOOP,
    Calibration,
    RankingSettings,
    Reading,
    default_reranker,
    first_reranker,
)
from shortlist.values.documents import Passage, is_blank
from shortlist.values.errors import DependencyError, InvalidArgumentError, Reason, unknown_name
from shortlist.values.requests import RerankOptions
from shortlist.values.results import Report, SkipReason

_NO_SETTINGS = RankingSettings()


@dataclass(slots=True)
class Choice:
    """One of the rerankers that a request may use, with the threshold and prior that apply if it answers.

    With no `reading`, it reads passages whole if it has the time, and else their excerpts.
    """

    guarded: GuardedReranker
    min_score: float | None
    prior: float
    reading: Reading | None


class RerankChain:
    """The configured rerankers, and which of them a request may use."""

    def __init__(self, rerankers: Mapping[str, GuardedReranker], configured: Sequence[str] | None) -> None:
        self.configure(rerankers, configured)

    def configure(self, rerankers: Mapping[str, GuardedReranker], configured: Sequence[str] | None) -> None:
        self._rerankers = rerankers
        self._configured = configured

    def names(self) -> Iterable[str]:
        return self._rerankers

    def first(self, language: str) -> str:
        return first_reranker(self._configured, language)

    def select(self, name: str, language: str = "") -> list[GuardedReranker]:
        """The rerankers that a request's `reranker` field stands for."""
        if name and name != NOOP and name not in self._rerankers:
            raise unknown_name("reranker", name, [*self._rerankers, NOOP])
        default = [default_reranker(language)] if self._configured is None else self._configured
        return [self._rerankers[chosen] for chosen in ([name] if name else default) if chosen != NOOP]

    def choose(
        self, options: RerankOptions, collection: RankingSettings | None = None, language: str = ""
    ) -> list[Choice]:
        """A threshold or prior is on one reranker's scale, so none follows a request to another."""
        settings = collection or _NO_SETTINGS
        choices = []
        for position, guarded in enumerate(self.select(options.reranker, language)):
            calibration = Calibration(
                guarded.settings.prior, None if options.ignore_thresholds else guarded.settings.min_score
            )
            calibration = settings.rerankers.get(guarded.name, Calibration()).over(calibration)
            if position == 0:
                calibration = Calibration(options.prior, options.min_score).over(calibration)
            reading = options.reading or settings.reading
            if reading is None and collection:
                reading = "excerpt" if guarded.settings.kind == "local" else "whole"
            choices.append(Choice(guarded, calibration.min_rerank_score, calibration.prior or 0, reading))
        if options.checked_only and (not choices or choices[0].min_score is None):
            raise InvalidArgumentError("needs a reranker and a min_rerank_score", field="checked_only")
        return choices

    def require_known(self, names: Iterable[str], field: str) -> None:
        for name in names:
            if name not in self._rerankers:
                raise unknown_name(field, name, self._rerankers)


async def rerank(
    choices: Sequence[Choice],
    reader: Reader,
    passages: Sequence[Passage],
    options: RerankOptions,
    caller: Caller,
    report: Report,
) -> Verdict:
    """`passages` are the candidates, most promising first."""
    report.candidates = len(passages)
    if not choices:
        report.skip_reason = SkipReason.NOOP_REQUESTED
        return Verdict({})
    reranking = _Reranking(reader, passages, options, caller, report)
    if not reranking.passages:
        report.skip_reason = SkipReason.NOTHING_TO_RERANK
        return Verdict({}, not report.degradations, choices[0].min_score, checked_only=options.checked_only)
    with timed(report, "rerank"):
        for choice in choices:
            with suppress(DependencyError):
                return await reranking.ask(choice, has_spare=choice is not choices[-1])
        # None answered. A candidate that is known to fail a threshold must not come back as unchecked.
        for choice in choices:
            if choice.min_score is not None and (verdict := await reranking.from_cache(choice)):
                return verdict
    report.skip_reason = SkipReason.DEGRADED
    return Verdict({}, checked_only=options.checked_only)


class _Reranking:
    """One request's candidates that have any text, before each reranker in turn."""

    def __init__(
        self, reader: Reader, candidates: Sequence[Passage], options: RerankOptions, caller: Caller, report: Report
    ) -> None:
        self._positions = [at for at, it in enumerate(candidates) if not (is_blank(it.text) and is_blank(it.heading))]
        self.passages = [candidates[position] for position in self._positions]
        self._reader, self._options, self._caller, self._report = reader, options, caller, report
        self._is_recall_whole = not report.degradations
        self._made: dict[Reading, list[Text]] = {}

    async def ask(self, choice: Choice, *, has_spare: bool) -> Verdict:
        guarded, caller, query = choice.guarded, self._caller, self._reader.query
        texts = await (self._texts(choice.reading) if choice.reading else self._texts_in_time(guarded))
        if has_spare and caller.deadline.timeout is not None:
            fair_time = guarded.reranker.fair_time(query, texts)
            caller = caller.within(budgets.budget_before_spare(caller.deadline.remaining, fair_time))
        keep_gaps = choice.min_score is not None
        scores = await guarded.score(query, texts, self._options.instruction, caller, self._report, keep_gaps=keep_gaps)
        return self._verdict(choice, scores)

    async def from_cache(self, choice: Choice) -> Verdict | None:
        texts = await (self._texts(choice.reading) if choice.reading else self._brief_texts(choice.guarded))
        if not any(scores := await self._cached(choice.guarded, texts)):
            return None
        self._report.cached_scores = sum(map(bool, scores))
        return self._verdict(choice, scores)

    async def _texts(self, reading: Reading) -> list[Text]:
        if reading not in self._made:
            self._made[reading] = await compute(self._reader.texts, self.passages, reading)
        return self._made[reading]

    async def _texts_in_time(self, guarded: GuardedReranker) -> list[Text]:
        whole, query = await self._texts("whole"), self._reader.query
        if await guarded.reranker.has_time_for(query, whole, self._caller):
            return whole
        missing = [text for text, score in zip(whole, await self._cached(guarded, whole), strict=True) if score is None]
        if len(missing) < len(whole) and await guarded.reranker.has_time_for(query, missing, self._caller):
            return whole
        return await self._brief_texts(guarded)

    async def _brief_texts(self, guarded: GuardedReranker) -> list[Text]:
        """Excerpts, but the whole text where its score is cached: that is better, free, and may have failed."""
        whole, excerpts = await self._texts("whole"), await self._texts("excerpt")
        known = await self._cached(guarded, whole)
        return [text if score else excerpt for text, excerpt, score in zip(whole, excerpts, known, strict=True)]

    async def _cached(self, guarded: GuardedReranker, texts: Sequence[Text]) -> list[Score | None]:
        return await guarded.cached(self._reader.query, texts, self._options.instruction, self._caller)

    def _verdict(self, choice: Choice, scores: Sequence[Score | None]) -> Verdict:
        scored, report = {index: score for index, score in enumerate(scores) if score}, self._report
        is_shortened = any(score.shortened for score in scored.values())
        report.reranker, report.scored = choice.guarded.name, len(scored)
        report.reading = choice.reading or ("excerpt" if is_shortened else "whole")
        report.clipped_ids = [self.passages[at].id for at, score in scored.items() if score.clipped or score.shortened]
        if was_hurried := choice.reading is None and is_shortened:
            error = DependencyError(Reason.DEADLINE, "there was time to read only excerpts")
            choice.guarded.guard.degrade(report, error)
        scale = choice.guarded.settings.scale
        judgements = {self._positions[index]: judge(score.value, scale) for index, score in scored.items()}
        is_complete = self._is_recall_whole and len(scored) == len(self.passages) and not was_hurried
        return Verdict(judgements, is_complete, choice.min_score, choice.prior, self._options.checked_only)
