"""A cross-encoder in this process."""

import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from shortlist.models.local.loading import LazyEncoder
from shortlist.models.local.workers import Priority, Task, Workers
from shortlist.models.protocol import Score, Scores
from shortlist.models.settings import LocalRerankerSettings
from shortlist.resilience.deadline import Caller
from shortlist.resilience.turns import in_turns
from shortlist.text.tokens import LETTERS_PER_TOKEN, estimate_tokens
from shortlist.text.windows import condense, token_windows
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.steps import Steps, map_steps

if TYPE_CHECKING:
    from shortlist.models.local.encoder import Encoder

# Reranking fewer than this changes too little to be worth a place in a full queue.
_MIN_USEFUL_DEPTH = 5
_PACE_SMOOTHING = 0.05
# A long text is slower by the token than the usual one, and the workers never finish together.
_FORECAST_MARGIN = 1.2
# Tokenizing megabytes would hold a worker for seconds, so only several times as much as can be read is tokenized.
_CHARACTERS_PER_READ_TOKEN = 32


class LocalReranker:
    independent = True

    def __init__(self, settings: LocalRerankerSettings, workers: Workers, models: Path, longest_wait: float) -> None:
        self.model = settings.model
        self._settings = settings
        self._workers = workers
        self._longest_wait = longest_wait
        self._encoder = LazyEncoder(settings.model, "rerank", settings.precision, models)
        self._seconds_per_token = 0.0

    def warm_up(self) -> None:
        self._encoder.start()

    async def close(self) -> None:
        pass

    def fair_time(self, query: str, texts: Sequence[str]) -> float | None:
        """Once loaded it cannot hang, and has something to show whenever it is stopped, so it needs no spare."""
        return math.inf if self._encoder.loaded else None

    async def has_time_for(self, query: str, texts: Sequence[str], caller: Caller) -> bool:
        encoder = self._encoder.loaded
        if encoder is None or caller.deadline.timeout is None:
            return True
        window = encoder.spec.window(self._settings.max_tokens)
        sizes = await in_turns(self._estimated_sizes(query, texts, window), caller.tenant)
        wait, sharers = self._workers.rerank_backlog(caller.tenant)
        seconds = sum(sizes) * (self._seconds_per_token or encoder.first_seconds_per_token)
        return wait + seconds * _FORECAST_MARGIN * sharers / self._workers.count < caller.deadline.remaining

    async def score(self, query: str, texts: Sequence[str], instruction: str, caller: Caller) -> Scores:
        encoder = await self._encoder.ready(caller.deadline)
        window = encoder.spec.window(self._settings.max_tokens)
        sizes = await in_turns(self._estimated_sizes(query, texts, window), caller.tenant)
        had_to_queue = self._check_queue(sum(sizes[:_MIN_USEFUL_DEPTH]) * self._seconds_per_token, caller)
        order = list(range(len(texts)))
        if sum(sizes) * self._seconds_per_token < caller.deadline.remaining and not had_to_queue:
            # All will be scored, so the short ones come last and no core idles while a long one finishes.
            closing = -4 * self._workers.count
            order[closing:] = sorted(order[closing:], key=lambda index: -sizes[index])
        query_tokens = cache(partial(encoder.tokenize, encoder.spec.query_prefix + query))

        def score_one(index: int) -> tuple[Score, int]:
            text = condense(query, texts[index], window * self._settings.max_windows * _CHARACTERS_PER_READ_TOKEN)
            passage = encoder.tokenize(text)
            # Timed after tokenizing, or one huge text would spoil the forecast for everyone.
            started = monotonic()
            score, tokens = self._best_window(encoder, query_tokens(), passage, window - encoder.pair_markers)
            self._learn_pace((monotonic() - started) / sizes[index])
            return Score(score.value, score.clipped or len(text) < len(texts[index])), tokens

        tasks = [Task(partial(score_one, index), sizes[index] * self._seconds_per_token) for index in order]
        done = {order[at]: result for at, result in (await self._workers.run(tasks, Priority.RERANK, caller)).items()}
        scores = [done[index][0] if index in done else None for index in range(len(texts))]
        shortfall = None
        if len(done) < len(texts):
            reason = Reason.OVERLOADED if had_to_queue else Reason.DEADLINE
            shortfall = DependencyError(reason, "there was no time to score every candidate")
        return Scores(scores, sum(tokens for _, tokens in done.values()), shortfall)

    def _estimated_sizes(self, query: str, texts: Sequence[str], window: int) -> Steps[list[int]]:
        most = window * self._settings.max_windows
        query_size = min(estimate_tokens(query), window // 2) + 4
        return map_steps(lambda text: query_size + min(estimate_tokens(text[: most * LETTERS_PER_TOKEN]), most), texts)

    def _check_queue(self, useful_seconds: float, caller: Caller) -> bool:
        """Sheds a request that the queue would leave too little time. Returns whether there is a queue at all."""
        wait, sharers = self._workers.rerank_backlog(caller.tenant)
        useful_wall = useful_seconds / self._workers.count
        if not wait and sharers == 1:
            return False
        queued_for = wait + useful_wall * (sharers - 1)
        would_be_late = queued_for + useful_wall > caller.deadline.remaining
        is_crowded = wait > 0 or sharers > _MIN_USEFUL_DEPTH
        if queued_for > self._longest_wait or (would_be_late and is_crowded):
            raise DependencyError(Reason.OVERLOADED, "the queue for local models is too long")
        return True

    def _best_window(self, encoder: "Encoder", query: list[int], passage: list[int], room: int) -> tuple[Score, int]:
        kept_query = query[: max(room - len(passage), room // 2)]
        windows, unread = token_windows(kept_query, passage, room - len(kept_query), self._settings.max_windows)
        logit = max(encoder.logit(kept_query, passage[window]) for window in windows)
        if not math.isfinite(logit):
            raise DependencyError(Reason.BAD_REPLY, "the model gave a score that is not a number")
        tokens = sum(len(kept_query) + len(passage[window]) + encoder.pair_markers for window in windows)
        return Score(logit, clipped=unread or len(kept_query) < len(query)), tokens

    def _learn_pace(self, seconds_per_token: float) -> None:
        known = self._seconds_per_token or seconds_per_token
        self._seconds_per_token = known + _PACE_SMOOTHING * (min(seconds_per_token, known * 4) - known)
