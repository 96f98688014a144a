"""A reranker behind any of the HTTP dialects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from shortlist.models.protocol import Score, Scores, Text
from shortlist.models.remote.dialects import DIALECTS, Call
from shortlist.models.remote.endpoint import Endpoint, expecting, read_key, token_count
from shortlist.models.remote.volcengine_auth import Signer
from shortlist.models.settings import RemoteRerankerSettings
from shortlist.resilience import budgets
from shortlist.resilience.adaptive_timeout import AdaptiveTimeout
from shortlist.resilience.deadline import Caller, Deadline
from shortlist.resilience.racing import all_or_first_error
from shortlist.resilience.slots import FairSlots
from shortlist.resilience.work import compute
from shortlist.text.tokens import SAFE_TOKENS, clip_to_tokens, estimate_tokens
from shortlist.text.windows import best_text_window
from shortlist.values.batches import batches
from shortlist.values.checkpoints import QUICK_SIZE, checkpoint
from shortlist.values.errors import DependencyError, Reason

_MARKER_TOKENS = 8
_MIN_DEPTH = 2
_OUT_OF_TIME = (Reason.TIMEOUT, Reason.DEADLINE, Reason.OVERLOADED)


@dataclass(frozen=True, slots=True)
class _Fitted:
    """A call cut down to the provider's window, with the estimated tokens of each pair."""

    call: Call
    sizes: Sequence[int]
    clipped: Sequence[bool]


class RemoteReranker:
    def __init__(self, name: str, settings: RemoteRerankerSettings, longest_wait: float) -> None:
        self.model = settings.model or name
        self._settings = settings
        overrides = ("max_batch", "max_tokens", "max_request_tokens", "max_concurrency", "independent")
        self._dialect = replace(
            DIALECTS[settings.kind], **settings.model_dump(include=set(overrides), exclude_none=True)
        )
        self.independent = self._dialect.independent
        self._merges_calls = self.independent or (self._dialect.comparable and settings.independent is None)
        self._endpoint = Endpoint(settings, _signer(settings))
        self._timeouts = AdaptiveTimeout(settings.timeout_ms / 1000)
        self._slots = FairSlots(f"rerank/{name}", self._dialect.max_concurrency, longest_wait)

    async def warm_up(self) -> None:
        pass

    async def close(self) -> None:
        await self._endpoint.close()

    def fair_time(self, query: str, texts: Sequence[Text]) -> float | None:
        most, query_size = self._dialect.max_tokens, estimate_tokens(query)
        sizes = [min(query_size + text.estimate(most), most) for text in texts[: self._dialect.max_batch]]
        return self._timeouts.fair_time(min(sum(sizes), self._dialect.max_request_tokens))

    async def has_time_for(self, query: str, texts: Sequence[Text], caller: Caller) -> bool:
        """Much of a call's time is fixed, so shorter texts are no sure way to save any."""
        return True

    async def score(self, query: str, texts: Sequence[Text], instruction: str, caller: Caller) -> Scores:
        self._slots.check(caller)
        call = Call(self._settings.model, query, (), instruction or self._settings.instruction)
        fitted = await compute(_fit, call, texts, self._dialect.max_tokens, caller.deadline)
        try:
            return await self._score_in_batches(fitted, len(texts), caller)
        except DependencyError as error:
            if error.reason is not Reason.REJECTED or max(fitted.sizes) <= SAFE_TOKENS:
                raise
        # Tokens are only estimated, and one dialect serves models with very different windows.
        fitted = await compute(_fit, call, texts, SAFE_TOKENS, caller.deadline)
        return await self._score_in_batches(fitted, len(texts), caller)

    async def _score_in_batches(self, fitted: _Fitted, count: int, caller: Caller) -> Scores:
        positions, dialect = range(len(fitted.sizes)), self._dialect
        runs = batches(positions, fitted.sizes.__getitem__, dialect.max_request_tokens, dialect.max_batch)
        calls = [range(run[0], run[-1] + 1) for run in runs]
        shortfall = None
        if len(positions) < count:
            shortfall = DependencyError(Reason.DEADLINE, "there was no time to prepare every candidate")
        if (depth := self._depth_in_time(fitted.sizes[: len(calls[0])], caller)) < len(calls[0]):
            calls = [range(depth)]
            shortfall = DependencyError(Reason.DEADLINE, "there was no time to score every candidate")
        elif len(calls) > 1 and not self._merges_calls:
            calls = calls[:1]
            shortfall = DependencyError(Reason.INCOMPLETE, f"only {len(calls[0])} candidates fit in one call")
        scores: list[Score | None] = [None] * count
        late: list[DependencyError] = []

        async def score_batch(batch: range) -> int:
            try:
                values, tokens = await self._call(fitted, batch, caller)
            except DependencyError as error:
                # Without the first batch the others are of no use: the best candidates are in it.
                if error.reason not in _OUT_OF_TIME or batch.start == 0:
                    raise
                late.append(error)
                return 0
            for offset, value in values.items():
                scores[batch[offset]] = Score(value, fitted.clipped[batch[offset]])
            return tokens

        tokens = sum(await all_or_first_error(score_batch(batch) for batch in calls))
        if late:
            # The provider has shown that it works, so a long request's late batches are not held against it.
            reason = Reason.OVERLOADED if late[0].reason is Reason.OVERLOADED else Reason.DEADLINE
            shortfall = DependencyError(reason, str(late[0]))
        elif not shortfall and None in scores:
            shortfall = DependencyError(Reason.INCOMPLETE, f"it left out {scores.count(None)} candidates")
        return Scores(scores, tokens, shortfall)

    def _depth_in_time(self, sizes: Sequence[int], caller: Caller) -> int:
        remaining = caller.deadline.remaining
        if self._timeouts.expected(sum(sizes)) <= remaining:
            return len(sizes)
        budget = budgets.shortened_call_budget(remaining)
        depth = sum(self._timeouts.expected(total) <= budget for total in accumulate(sizes))
        if depth < _MIN_DEPTH:
            raise DependencyError(Reason.DEADLINE, "it usually takes longer than the time that was left")
        return depth

    async def _call(self, fitted: _Fitted, batch: range, caller: Caller) -> tuple[dict[int, float], int]:
        call = replace(fitted.call, texts=fitted.call.texts[batch.start : batch.stop])

        async def post() -> tuple[dict[int, float], int]:
            reply = await self._endpoint.post(self._dialect.request(call))
            with expecting(f"in the {self._settings.kind} format"):
                pairs, tokens = self._dialect.parse(call, reply)
            return checked_scores(pairs, len(batch)), token_count(tokens)

        async with self._slots.hold(caller):
            return await self._timeouts.wait_for(post, caller.deadline, sum(fitted.sizes[batch.start : batch.stop]))


def checked_scores(pairs: Sequence[tuple[Any, Any]], count: int) -> dict[int, float]:
    scores: dict[int, float] = {}
    for index, score in pairs:
        if type(index) is not int or not 0 <= index < count or index in scores:
            raise DependencyError(Reason.BAD_REPLY, "the reply has an index that is repeated or out of range")
        if type(score) not in (int, float) or not math.isfinite(score):
            raise DependencyError(Reason.BAD_REPLY, "the reply has a score that is not a number")
        scores[index] = float(score)
    if not scores:
        raise DependencyError(Reason.BAD_REPLY, "the reply has no scores")
    return scores


def _signer(settings: RemoteRerankerSettings) -> Signer | None:
    if not (settings.access_key_env and settings.secret_key_env):
        return None
    return Signer(read_key(settings.access_key_env), read_key(settings.secret_key_env), settings.region)


def _fit(call: Call, wanted: Sequence[Text], max_tokens: int, deadline: Deadline) -> _Fitted:
    """As many of the texts as leave time for the call."""
    deadline = deadline.within(budgets.wait_budget(deadline.remaining))
    instruction = clip_to_tokens(call.instruction, max_tokens // 4)
    shared = max_tokens - _MARKER_TOKENS - estimate_tokens(instruction)
    query = clip_to_tokens(call.query.strip(), shared // 2)
    query_size, query_is_clipped = estimate_tokens(query), len(query) < len(call.query.strip())
    room = shared - query_size
    texts, sizes, clipped = [], [], []
    for each in wanted:
        checkpoint(slow=len(each.whole) > QUICK_SIZE)
        size = estimate_tokens(text := each.read())
        texts.append(text if size <= room else best_text_window(query, text, room))
        sizes.append(query_size + min(size, room))
        clipped.append(query_is_clipped or size > room)
        if not deadline.remaining:
            break
    return _Fitted(Call(call.model, query, texts, instruction), sizes, clipped)
