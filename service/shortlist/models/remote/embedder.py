"""An embedder behind an OpenAI-compatible `/embeddings` endpoint."""

import asyncio
import base64
import math
import random
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from shortlist.models.protocol import Embeddings, vector_space
from shortlist.models.remote.endpoint import Endpoint, expecting, token_count
from shortlist.models.settings import RemoteEmbedderSettings
from shortlist.resilience import budgets
from shortlist.resilience.adaptive_timeout import AdaptiveTimeout
from shortlist.resilience.deadline import Caller
from shortlist.resilience.racing import all_or_first_error
from shortlist.resilience.slots import FairSlots
from shortlist.resilience.work import compute
from shortlist.text.tokens import SAFE_TOKENS, clip_to_tokens, estimate_tokens
from shortlist.values import limits
from shortlist.values.batches import batches
from shortlist.values.checkpoints import checkpointed
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.vectors import Matrix, unit_length

# The lowest limit among the providers: DashScope takes 10 inputs a call.
_MAX_BATCH = 10
_MAX_TOKENS = 2_000
_MAX_REQUEST_TOKENS = 200_000
_MAX_CONCURRENCY = 64
_INGEST_CONCURRENCY = 4
_INGEST_TIMEOUT_S = 30.0
_RETRIES = 6
_FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 60.0
_WORTH_RETRYING = (Reason.RATE_LIMITED, Reason.TIMEOUT, Reason.UNAVAILABLE)


class RemoteEmbedder:
    def __init__(self, name: str, settings: RemoteEmbedderSettings, longest_wait: float) -> None:
        self.model = settings.model or name
        # A server such as TEI needs no model name, and then only its address says which model it is.
        identity = settings.model or f"the model at {urlsplit(settings.url).netloc}"
        self.vector_space = vector_space(identity, settings.passage_prefix)
        self._settings = settings
        self._dimensions = settings.dimensions
        self._endpoint = Endpoint(settings)
        timeout, concurrency = settings.timeout_ms / 1000, settings.max_concurrency or _MAX_CONCURRENCY
        self._query_timeouts = AdaptiveTimeout(timeout)
        self._query_slots = FairSlots(f"embed/{name}", concurrency, longest_wait)
        # Ingest has a few slots of its own, so it never holds up a query.
        self._ingest_timeouts = AdaptiveTimeout(max(timeout, _INGEST_TIMEOUT_S))
        self._ingest_slots = FairSlots(f"ingest/{name}", min(concurrency, _INGEST_CONCURRENCY), math.inf)

    async def warm_up(self) -> None:
        pass

    async def close(self) -> None:
        await self._endpoint.close()

    async def dimensions(self, caller: Caller) -> int:
        if self._dimensions is None:
            self._dimensions = int((await self.embed_passages(["size"], caller)).vectors.shape[1])
        return self._dimensions

    async def embed_query(self, query: str, caller: Caller) -> Embeddings:
        inputs = [self._clipped(self._settings.query_prefix, query)]
        async with self._query_slots.hold(caller):
            return await self._query_timeouts.wait_for(lambda: _fitting(inputs, self._embed), caller.deadline)

    async def embed_passages(self, texts: Sequence[str], caller: Caller) -> Embeddings:
        calls = await compute(self._batched, texts)
        # Only a few of one write's batches wait for a slot at a time, so a small write is not stuck behind a bulk one.
        turns = asyncio.Semaphore(_INGEST_CONCURRENCY)

        async def embed_batch(batch: list[str]) -> Embeddings:
            async with turns:
                return await _fitting(batch, partial(self._embed_with_retries, caller=caller))

        return _joined(await all_or_first_error(map(embed_batch, calls)))

    def _batched(self, texts: Sequence[str]) -> list[list[str]]:
        inputs = (self._clipped(self._settings.passage_prefix, text) for text in checkpointed(texts))
        max_tokens = self._settings.max_request_tokens or _MAX_REQUEST_TOKENS
        return list(batches(inputs, estimate_tokens, max_tokens, self._settings.max_batch or _MAX_BATCH))

    def _clipped(self, prefix: str, text: str) -> str:
        return clip_to_tokens(prefix + text.strip(), self._settings.max_tokens or _MAX_TOKENS)

    async def _embed_with_retries(self, inputs: Sequence[str], caller: Caller) -> Embeddings:
        retries = 0
        while True:
            try:
                async with self._ingest_slots.hold(caller):
                    return await self._ingest_timeouts.wait_for(lambda: self._embed(inputs), caller.deadline)
            except DependencyError as error:
                backoff = _FIRST_BACKOFF_S * 2**retries * random.uniform(0.75, 1.25)
                pause = min(max(backoff, error.retry_after or 0), _LONGEST_BACKOFF_S)
                has_time = pause <= budgets.wait_budget(caller.deadline.remaining, _LONGEST_BACKOFF_S)
                if error.reason not in _WORTH_RETRYING or retries == _RETRIES or not has_time:
                    raise
            retries += 1
            await asyncio.sleep(pause)

    async def _embed(self, inputs: Sequence[str]) -> Embeddings:
        payload = {"model": self._settings.model, "input": inputs, "encoding_format": "float"}
        reply = await self._endpoint.post(
            payload | self._settings.model_dump(include={"dimensions"}, exclude_none=True)
        )
        with expecting("a finite, non-zero vector for each input"):
            vectors = parse_vectors(reply.body, len(inputs))
        if vectors.shape[1] > limits.DIMENSIONS or self._settings.dimensions not in (None, vectors.shape[1]):
            raise DependencyError(
                Reason.BAD_REPLY, f"its vectors have {vectors.shape[1]} dimensions; check `dimensions`"
            )
        self._dimensions = int(vectors.shape[1])
        usage = reply.body.get("usage")
        return Embeddings(vectors, token_count(usage.get("total_tokens") if isinstance(usage, dict) else None))


async def _fitting(inputs: Sequence[str], embed: Callable[[Sequence[str]], Awaitable[Embeddings]]) -> Embeddings:
    """The model's window may be smaller than `max_tokens`, and a long document must not fail a write.

    A text is cut only when it was refused by itself, so that its vector never depends on its batch.
    """
    try:
        return await embed(inputs)
    except DependencyError as error:
        if error.reason is not Reason.REJECTED or max(map(estimate_tokens, inputs)) <= SAFE_TOKENS:
            raise
    if len(inputs) == 1:
        return await embed([clip_to_tokens(inputs[0], SAFE_TOKENS)])
    middle = len(inputs) // 2
    return _joined([await _fitting(half, embed) for half in (inputs[:middle], inputs[middle:])])


def _joined(parts: Sequence[Embeddings]) -> Embeddings:
    with expecting("made of vectors of one length"):
        return Embeddings(np.vstack([part.vectors for part in parts]), sum(part.tokens for part in parts))


def parse_vectors(body: Any, count: int) -> Matrix:
    # A server that writes protobuf as JSON, as Gemini does, leaves out an index of 0.
    items = sorted(body["data"], key=lambda item: item.get("index", 0))
    if [item.get("index", 0) for item in items] != list(range(count)):
        raise ValueError
    embeddings = [item["embedding"] for item in items]
    rows = [
        np.frombuffer(base64.b64decode(embedding), "<f4") if isinstance(embedding, str) else embedding
        for embedding in embeddings
    ]
    with np.errstate(over="ignore"):
        vectors = np.array(rows, dtype=np.float32)
    units = [unit for vector in vectors if vectors.ndim == 2 and (unit := unit_length(vector)) is not None]
    if len(units) < count:
        raise ValueError
    return np.stack(units)
