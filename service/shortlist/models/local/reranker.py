"""A cross-encoder in this process."""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from shortlist.models.local.loading import LazyEncoder
from shortlist.models.local.workers import Outlook, Pace, Priority, Task, Workers
from shortlist.models.protocol import Score, Scores, Text
from shortlist.models.settings import LocalRerankerSettings
from shortlist.resilience import budgets
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.work import compute
from shortlist.text.tokens import estimate_tokens
from shortlist.text.windows import condense, token_windows
from shortlist.values.checkpoints import checkpointed
from shortlist.values.errors import DependencyError, Reason

if TYPE_CHECKING:
    from shortlist.models.local.encoder import Encoder

# Reranking fewer than this changes too little to be worth a place in a full queue.
_MIN_USEFUL_DEPTH = 5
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
        self._pace = Pace()

    async def warm_up(self) -> None:
        await self._encoder.ready(NO_DEADLINE)

    async def close(self) -> None:
        pass

    def fair_time(self, query: str, texts: Sequence[Text]) -> float | None:
        """Once loaded it cannot hang, and has something to show whenever it is stopped, so it needs no spare."""
        return math.inf if self._encoder.loaded else None

    async def has_time_for(self, query: str, texts: Sequence[Text], caller: Caller) -> bool:
        encoder = self._encoder.loaded
        if encoder is None or caller.deadline.timeout is None:
            return True
        tokens = sum(await compute(self._estimated_sizes, query, texts, encoder))
        seconds = tokens * (self._pace.seconds or encoder.first_seconds_per_token) * _FORECAST_MARGIN
        return self._workers.outlook(Priority.RERANK, caller.tenant).finish(seconds) < caller.deadline.remaining

    async def score(self, query: str, texts: Sequence[Text], instruction: str, caller: Caller) -> Scores:
        encoder = await self._encoder.ready(caller.deadline)
        window = encoder.spec.window(self._settings.max_tokens)
        sizes = await compute(self._estimated_sizes, query, texts, encoder)
        seconds = [size * self._pace.seconds for size in sizes]
        outlook = self._workers.outlook(Priority.RERANK, caller.tenant)
        order = list(range(self._depth(seconds, outlook, caller)))
        if sum(seconds) < caller.deadline.remaining and outlook.is_clear:
            # All will be scored, so the short ones come last and no core idles while a long one finishes.
            closing = -4 * self._workers.count
            order[closing:] = sorted(order[closing:], key=lambda index: -sizes[index])
        query_tokens = cache(partial(encoder.tokenize, encoder.spec.query_prefix + query))

        def score_one(index: int) -> tuple[Score, int]:
            read = texts[index].read()
            text = condense(query, read, window * self._settings.max_windows * _CHARACTERS_PER_READ_TOKEN)
            passage = encoder.tokenize(text)
            # Timed after tokenizing, or one huge text would spoil the forecast for everyone.
            started = monotonic()
            score, tokens = self._best_window(encoder, query_tokens(), passage, window - encoder.pair_markers)
            self._pace.learn(monotonic() - started, self._estimated_sizes(query, [Text(read)], encoder)[0])
            return Score(score.value, score.clipped or len(text) < len(read)), tokens

        tasks = [Task(partial(score_one, index), seconds[index]) for index in order]
        done = {order[at]: result for at, result in (await self._workers.run(tasks, Priority.RERANK, caller)).items()}
        scores = [done[index][0] if index in done else None for index in range(len(texts))]
        shortfall = None
        if len(done) < len(texts):
            reason = Reason.DEADLINE if outlook.is_clear else Reason.OVERLOADED
            shortfall = DependencyError(reason, "there was no time to score every candidate")
        return Scores(scores, sum(tokens for _, tokens in done.values()), shortfall)

    def _estimated_sizes(self, query: str, texts: Sequence[Text], encoder: Encoder) -> list[int]:
        window = encoder.spec.window(self._settings.max_tokens)
        query_size = min(estimate_tokens(query), window // 2) + 4
        return [query_size + text.estimate(window * self._settings.max_windows) for text in checkpointed(texts)]

    def _depth(self, seconds: Sequence[float], outlook: Outlook, caller: Caller) -> int:
        """How many texts to queue. With no queue to speak of that is all, and the deadline alone stops the work."""
        if not outlook.wait and outlook.sharers <= _MIN_USEFUL_DEPTH:
            return len(seconds)
        budget = budgets.queued_work_budget(caller.deadline.remaining)
        depth = sum(outlook.finish(total) <= budget for total in accumulate(seconds))
        if outlook.wait > self._longest_wait or depth < min(_MIN_USEFUL_DEPTH, len(seconds)):
            raise DependencyError(Reason.OVERLOADED, "the queue for local models is too long")
        return depth

    def _best_window(self, encoder: Encoder, query: list[int], passage: list[int], room: int) -> tuple[Score, int]:
        kept_query = query[: max(room - len(passage), room // 2)]
        windows, unread = token_windows(kept_query, passage, room - len(kept_query), self._settings.max_windows)
        logit = max(encoder.logit(kept_query, passage[window]) for window in windows)
        if not math.isfinite(logit):
            raise DependencyError(Reason.BAD_REPLY, "the model gave a score that is not a number")
        tokens = sum(len(kept_query) + len(passage[window]) + encoder.pair_markers for window in windows)
        return Score(logit, clipped=unread or len(kept_query) < len(query)), tokens
