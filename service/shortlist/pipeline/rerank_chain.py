"""Tries each reranker in turn while time remains. When none answers, nothing is scored: that is Noop."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from shortlist.models.protocol import Reranker, Score
from shortlist.models.settings import RerankerSettings
from shortlist.pipeline.cache import Cache, new_space
from shortlist.pipeline.ranking import Verdict, judge
from shortlist.pipeline.reading import Texts
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import Guard, timed
from shortlist.resilience.turns import in_turns
from shortlist.telemetry import signals
from shortlist.values.collections import NOOP, Calibration, Collection, RankingSettings, Reading, default_reranker
from shortlist.values.documents import Passage, is_blank
from shortlist.values.errors import DependencyError, InvalidArgumentError, Reason, unknown_name
from shortlist.values.requests import RerankOptions
from shortlist.values.results import Report, SkipReason


class GuardedReranker:
    """A configured reranker behind its breaker and cache."""

    def __init__(self, name: str, reranker: Reranker, settings: RerankerSettings, cache: Cache[Score]) -> None:
        self.name = name
        self.reranker = reranker
        self.settings = settings
        self._cache, self._cache_space = cache, new_space()
        self._guard = Guard("rerank", name, settings.breaker, in_process=settings.kind == "local")
        self._attributes = {
            signals.OPERATION: "rerank",
            signals.OPENINFERENCE_KIND: "RERANKER",
            signals.PROVIDER: settings.kind,
            signals.MODEL: reranker.model,
        }

    async def score(
        self, query: str, texts: Sequence[str], instruction: str, caller: Caller, report: Report, *, keep_gaps: bool
    ) -> list[Score | None]:
        """Some scores, or a `DependencyError`. Either way `report` has been told what went wrong.

        Scores after one that missed the deadline are dropped, or it would fall behind worse ones that made it. A
        threshold needs `keep_gaps`: a candidate that failed it must not come back as one that was never scored.
        """
        keys = await self._cache_keys(query, texts, instruction, caller)
        scores = self._cache.get(keys, caller) or [None] * len(texts)
        missing = [position for position, score in enumerate(scores) if score is None]
        hits = len(texts) - len(missing)
        attributes: signals.Attributes = {**self._attributes, signals.CANDIDATES: len(texts), signals.CACHE_HITS: hits}
        span_name = f"rerank {self.reranker.model}"
        with self._guard.attempt(span_name, attributes, report, caller.deadline, cached=not missing) as attempt:
            if missing:
                if not caller.deadline.remaining:
                    raise DependencyError(Reason.DEADLINE, "no time was left to call it")
                # Equal texts are scored, and paid for, once.
                distinct = list(dict.fromkeys(texts[position] for position in missing))
                reply = await self.reranker.score(query, distinct, instruction, caller)
                self._guard.count_tokens(attempt, reply.tokens)
                report.rerank_tokens += reply.tokens
                by_text = dict(zip(distinct, reply.scores, strict=True))
                for position in missing:
                    scores[position] = score = by_text[texts[position]]
                    if score and keys:
                        self._cache.put(keys[position], score)
                attempt.error = reply.shortfall
            if attempt.error and attempt.error.reason is not Reason.INCOMPLETE and not keep_gaps:
                depth = scores.index(None)
                scores[depth:] = [None] * (len(scores) - depth)
            if attempt.error and not any(scores):
                raise attempt.error
            attempt.span.set_attribute(signals.SCORED, len(scores) - scores.count(None))
        report.cached_scores = sum(map(bool, scores)) - sum(bool(scores[position]) for position in missing)
        return scores

    async def read_in_time(self, query: str, texts: Texts, instruction: str, caller: Caller) -> list[str]:
        """The whole texts if it has the time for them, and else `read_briefly`."""
        whole = await texts.read("whole")
        if await self.reranker.has_time_for(query, whole, caller):
            return whole
        known = await self.cached(query, whole, instruction, caller)
        missing = [text for text, score in zip(whole, known, strict=False) if score is None]
        if any(known) and (not missing or await self.reranker.has_time_for(query, missing, caller)):
            return whole
        return await self.read_briefly(query, texts, instruction, caller)

    async def read_briefly(self, query: str, texts: Texts, instruction: str, caller: Caller) -> list[str]:
        """Excerpts, but the whole text where its score is cached: that is better, free, and may have failed."""
        whole, excerpts = await texts.read("whole"), await texts.read("excerpt")
        known = await self.cached(query, whole, instruction, caller) or [None] * len(whole)
        return [text if score else excerpt for text, excerpt, score in zip(whole, excerpts, known, strict=True)]

    def retire(self) -> None:
        self._guard.retire()

    async def close(self) -> None:
        await self.reranker.close()

    def degrade(self, report: Report, error: DependencyError) -> None:
        self._guard.degrade(report, error)

    async def cached(self, query: str, texts: Sequence[str], instruction: str, caller: Caller) -> list[Score | None]:
        """Empty when its scores are not cached."""
        return self._cache.get(await self._cache_keys(query, texts, instruction, caller), caller)

    async def _cache_keys(self, query: str, texts: Sequence[str], instruction: str, caller: Caller) -> list[bytes]:
        cacheable = texts if self.reranker.independent else []
        make_keys = self._cache.keys((caller.tenant, self._cache_space, instruction, query), cacheable)
        return await in_turns(make_keys, caller.tenant)


@dataclass(frozen=True, slots=True)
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

    def select(self, name: str, language: str = "") -> list[GuardedReranker]:
        """The rerankers that a request's `reranker` field stands for."""
        if name and name != NOOP and name not in self._rerankers:
            raise unknown_name("reranker", name, [*self._rerankers, NOOP])
        default = [default_reranker(language)] if self._configured is None else self._configured
        return [self._rerankers[chosen] for chosen in ([name] if name else default) if chosen != NOOP]

    def choose(self, options: RerankOptions, collection: Collection | None = None) -> list[Choice]:
        """A threshold or prior is on one reranker's scale, so none follows a request to another."""
        language, settings = (collection.language, collection.ranking) if collection else ("", RankingSettings())
        choices = []
        for position, guarded in enumerate(self.select(options.reranker, language)):
            calibration = Calibration(
                guarded.settings.prior, None if options.ignore_thresholds else guarded.settings.min_score
            )
            calibration = settings.rerankers.get(guarded.name, Calibration()).over(calibration)
            if position == 0 and not options.reranker:
                calibration = Calibration(settings.prior, settings.min_rerank_score).over(calibration)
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
    query: str,
    passages: Sequence[Passage],
    options: RerankOptions,
    caller: Caller,
    report: Report,
) -> Verdict:
    """`passages` are the candidates, most promising first."""
    report.candidates = len(passages)
    positions = [
        position
        for position, passage in enumerate(passages)
        if not (is_blank(passage.text) and is_blank(passage.heading))
    ]
    is_recall_whole, checked_only = not report.degradations, options.checked_only
    if not choices:
        report.skip_reason = SkipReason.NOOP_REQUESTED
        return Verdict({})
    if not positions:
        report.skip_reason = SkipReason.NOTHING_TO_RERANK
        return Verdict({}, is_recall_whole, choices[0].min_score, checked_only=checked_only)
    texts = Texts(query, options.language, [passages[position] for position in positions], caller)
    whole, instruction = await texts.read("whole"), options.instruction

    def verdict_of(choice: Choice, read: Sequence[str], scores: Sequence[Score | None]) -> Verdict:
        scored = {index: score for index, score in enumerate(scores) if score}
        shortened = {index for index in scored if len(read[index]) < len(whole[index])}
        report.reranker, report.scored = choice.guarded.name, len(scored)
        report.reading = choice.reading or ("excerpt" if shortened else "whole")
        report.clipped_ids = [
            passages[positions[index]].id for index, score in scored.items() if score.clipped or index in shortened
        ]
        if was_hurried := choice.reading is None and bool(shortened):
            choice.guarded.degrade(report, DependencyError(Reason.DEADLINE, "there was time to read only excerpts"))
        scale = choice.guarded.settings.scale
        judgements = {positions[index]: judge(score.value, scale) for index, score in scored.items()}
        is_complete = is_recall_whole and len(scored) == len(positions) and not was_hurried
        return Verdict(judgements, is_complete, choice.min_score, choice.prior, checked_only)

    with timed(report, "rerank"):
        for choice in choices:
            guarded, reading, has_threshold = choice.guarded, choice.reading, choice.min_score is not None
            read = await (texts.read(reading) if reading else guarded.read_in_time(query, texts, instruction, caller))
            turn = caller if choice is choices[-1] else _leaving_time_for_a_spare(guarded, query, read, caller)
            with suppress(DependencyError):
                scores = await guarded.score(query, read, instruction, turn, report, keep_gaps=has_threshold)
                return verdict_of(choice, read, scores)
        # None answered. A candidate that is known to fail a threshold must not come back as unchecked.
        for choice in (choice for choice in choices if choice.min_score is not None):
            guarded, reading = choice.guarded, choice.reading
            read = await (texts.read(reading) if reading else guarded.read_briefly(query, texts, instruction, caller))
            if any(scores := await guarded.cached(query, read, instruction, caller)):
                report.cached_scores = sum(map(bool, scores))
                return verdict_of(choice, read, scores)
    report.skip_reason = SkipReason.DEGRADED
    return Verdict({}, checked_only=checked_only)


def _leaving_time_for_a_spare(guarded: GuardedReranker, query: str, texts: Sequence[str], caller: Caller) -> Caller:
    if caller.deadline.timeout is None:
        return caller
    fair_time = guarded.reranker.fair_time(query, texts)
    return caller.within(budgets.budget_before_spare(caller.deadline.remaining, fair_time))
