"""A sentence embedder in this process."""

from collections.abc import Sequence
from functools import partial
from math import ceil
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import numpy as np

from shortlist.models.local.checkpoint import fingerprint
from shortlist.models.local.loading import LazyEncoder
from shortlist.models.local.spec import ModelSpec
from shortlist.models.local.workers import Pace, Priority, Task, Workers
from shortlist.models.protocol import Embeddings, vector_space
from shortlist.models.settings import LocalEmbedderSettings
from shortlist.resilience import budgets
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.text.tokens import estimate_tokens
from shortlist.values.errors import DependencyError, Reason, SetupError
from shortlist.values.vectors import Vector, unit_length

if TYPE_CHECKING:
    from shortlist.models.local.encoder import Encoder

_MARKERS = 2
# What a pass costs however short its text is.
_FIXED_TOKENS = 16
# Only so much of a long text is tokenized; no real text averages more.
_MAX_CHARACTERS_PER_TOKEN = 32


class LocalEmbedder:
    def __init__(self, settings: LocalEmbedderSettings, workers: Workers, models: Path) -> None:
        self.model = settings.model
        self._settings = settings
        self._workers = workers
        self._query_pace = Pace()
        self._encoder = LazyEncoder(settings.model, "embed", settings.precision, models, self._check)
        self.vector_space = vector_space(fingerprint(settings.model), settings.passage_prefix)

    async def warm_up(self) -> None:
        await self._encoder.ready(NO_DEADLINE)

    async def close(self) -> None:
        pass

    async def dimensions(self, caller: Caller) -> int:
        return self._settings.dimensions or self._dimensions(await self._encoder.ready(caller.deadline))

    async def embed_query(self, query: str, caller: Caller) -> Embeddings:
        encoder = await self._encoder.ready(caller.deadline)
        prefix = self._settings.query_prefix
        size = _FIXED_TOKENS + estimate_tokens(query)
        if self._workers.outlook(Priority.QUERY, caller.tenant).wait > budgets.wait_budget(caller.deadline.remaining):
            raise DependencyError(Reason.OVERLOADED, "the queue for local models is too long")

        def embed() -> tuple[Vector, int]:
            started = monotonic()
            embedded = self._embed(encoder, encoder.spec.query_prefix if prefix is None else prefix, query)
            self._query_pace.learn(monotonic() - started, size)
            return embedded

        return await self._run([Task(embed, size * self._query_pace.seconds)], Priority.QUERY, caller)

    async def embed_passages(self, texts: Sequence[str], caller: Caller) -> Embeddings:
        encoder = await self._encoder.ready(caller.deadline)
        prefix = self._settings.passage_prefix
        prefix = encoder.spec.passage_prefix if prefix is None else prefix
        return await self._run(
            [Task(partial(self._embed, encoder, prefix, text)) for text in texts], Priority.INGEST, caller
        )

    def _check(self, spec: ModelSpec) -> None:
        if spec.other_similarity and not self._settings.similarity:
            raise SetupError(
                f"{self.model} compares its vectors by {spec.other_similarity}, and Shortlist compares them by "
                'cosine; to use it all the same, set similarity = "cosine"'
            )

    def _dimensions(self, encoder: Encoder) -> int:
        """A model may ask for only its first dimensions to be kept."""
        kept = encoder.spec.kept_dimensions
        return min(self._settings.dimensions or kept, encoder.dimensions) if kept else encoder.dimensions

    async def _run(self, tasks: Sequence[Task[tuple[Vector, int]]], priority: Priority, caller: Caller) -> Embeddings:
        done = await self._workers.run(tasks, priority, caller)
        if len(done) < len(tasks):
            raise DependencyError(Reason.DEADLINE, "there was no time to embed")
        vectors, tokens = zip(*(done[index] for index in range(len(tasks))), strict=True)
        return Embeddings(np.stack(vectors), sum(tokens))

    def _embed(self, encoder: Encoder, prefix: str, text: str) -> tuple[Vector, int]:
        """A long text is read a window at a time, each as long as the model was trained on, and pooled as one."""
        spec = encoder.spec
        window_size = spec.window(self._settings.max_tokens)
        room = window_size - _MARKERS
        # By default, as many as hold what the model could read in one.
        max_windows = self._settings.max_windows or (
            1 if self._settings.max_tokens else ceil(spec.max_tokens / window_size)
        )
        most = room * max_windows
        tokens = encoder.tokenize(prefix + text[: most * _MAX_CHARACTERS_PER_TOKEN].strip())
        prefix_size = min(len(encoder.tokenize(prefix.strip())), room // 2) if prefix else 0
        starts = range(prefix_size, max(len(tokens), prefix_size + 1), room - prefix_size)
        windows = [tokens[:prefix_size] + tokens[start : start + room - prefix_size] for start in starts]
        windows = windows[:max_windows]
        unpooled = prefix_size + 1 if prefix and not spec.prefix_is_pooled and spec.pooling != "cls" else 0
        states = np.vstack([encoder.states(window)[unpooled:] for window in windows])
        vector = unit_length(encoder.pool(states)[: self._dimensions(encoder)])
        if vector is None:
            raise DependencyError(Reason.BAD_REPLY, "the model gave a vector that is zero or not a number")
        return vector, sum(len(window) + _MARKERS for window in windows)
