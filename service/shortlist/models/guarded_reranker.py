"""A configured reranker behind its breaker and cache."""

from collections.abc import Sequence
from dataclasses import replace

from shortlist.models.cache import Cache, new_space
from shortlist.models.protocol import Reranker, Score, Text
from shortlist.models.settings import RerankerSettings
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import Attempt, Guard
from shortlist.resilience.work import compute
from shortlist.telemetry import signals
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.results import Report


class GuardedReranker:
    def __init__(self, name: str, reranker: Reranker, settings: RerankerSettings, cache: Cache[Score]) -> None:
        self.name = name
        self.reranker = reranker
        self.settings = settings
        self.guard = Guard("rerank", name, settings.breaker, in_process=settings.kind == "local")
        self._cache, self._cache_space = cache, new_space()
        self._attributes = {
            signals.OPERATION: "rerank",
            signals.OPENINFERENCE_KIND: "RERANKER",
            signals.PROVIDER: settings.kind,
            signals.MODEL: reranker.model,
        }

    async def score(
        self, query: str, texts: Sequence[Text], instruction: str, caller: Caller, report: Report, *, keep_gaps: bool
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
        with self.guard.attempt(span_name, attributes, report, caller.deadline, cached=not missing) as attempt:
            if missing:
                fresh = await self._ask(query, [texts[at] for at in missing], instruction, caller, attempt, report)
                for position, score in zip(missing, fresh, strict=True):
                    scores[position] = score
                    if score and keys:
                        self._cache.put(keys[position], score)
            if attempt.error and attempt.error.reason is not Reason.INCOMPLETE and not keep_gaps:
                depth = scores.index(None)
                scores[depth:] = [None] * (len(scores) - depth)
            if attempt.error and not any(scores):
                raise attempt.error
            attempt.span.set_attribute(signals.SCORED, len(scores) - scores.count(None))
        report.cached_scores = sum(map(bool, scores)) - sum(bool(scores[position]) for position in missing)
        return scores

    async def cached(self, query: str, texts: Sequence[Text], instruction: str, caller: Caller) -> list[Score | None]:
        keys = await self._cache_keys(query, texts, instruction, caller)
        return self._cache.get(keys, caller) or [None] * len(texts)

    def retire(self) -> None:
        self.guard.retire()

    async def close(self) -> None:
        await self.reranker.close()

    async def _ask(
        self, query: str, texts: Sequence[Text], instruction: str, caller: Caller, attempt: Attempt, report: Report
    ) -> list[Score | None]:
        if caller.is_hurried:
            raise DependencyError(Reason.OVERLOADED, "the server is too busy to rerank")
        if not caller.deadline.remaining:
            raise DependencyError(Reason.DEADLINE, "no time was left to call it")
        # Equal texts are scored, and paid for, once.
        distinct = {(text.edition, text.whole): text for text in texts}
        reply = await self.reranker.score(query, list(distinct.values()), instruction, caller)
        self.guard.count_tokens(attempt, reply.tokens)
        report.rerank_tokens += reply.tokens
        attempt.error = reply.shortfall
        by_text = {
            name: replace(score, shortened=True) if score and text.is_shortened else score
            for (name, text), score in zip(distinct.items(), reply.scores, strict=True)
        }
        return [by_text[text.edition, text.whole] for text in texts]

    async def _cache_keys(self, query: str, texts: Sequence[Text], instruction: str, caller: Caller) -> list[bytes]:
        """They need no text to be read, so that a score from the cache costs no excerpt."""
        if not self.reranker.independent:
            return []
        context = (caller.tenant, self._cache_space, instruction, query)
        return await compute(lambda: self._cache.keys(context, (f"{text.edition}\0{text.whole}" for text in texts)))
