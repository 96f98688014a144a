"""`shortlist check`: calls each dependency as the server would, and says in plain words what is wrong."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from shortlist.app.models import make_embedder, make_reranker, start_workers
from shortlist.config import Config
from shortlist.models.built_in import BUILT_IN_EMBEDDERS, BUILT_IN_RERANKERS
from shortlist.models.local.workers import Workers
from shortlist.models.protocol import Text
from shortlist.models.remote.dialects import DIALECTS
from shortlist.models.settings import EmbedderSettings, Remote, RerankerSettings
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.stores.attached.diagnosis import attachment_faults
from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.engines.diagnosis import trial_faults
from shortlist.stores.engines.store import EngineStore
from shortlist.telemetry.logs import configure_logging
from shortlist.text.tokens import clip_to_tokens, estimate_tokens
from shortlist.values.collections import ENGLISH_MODELS, GRANITE_ENGLISH, GRANITE_MULTILINGUAL, MULTILINGUAL_MODELS
from shortlist.values.errors import DependencyError, Reason, SetupError

# A query, a text that does not answer it, and one that does.
_PROBES = {
    "English": ("How long does a refund take?", "The canteen is closed on Sundays.", "Refunds take five working days."),
    "Chinese": ("退款需要多长时间？", "食堂周日不开放。", "退款会在五个工作日内到账。"),
}
# A probe waits well past the configured timeout, to tell a slow provider from a dead one.
_EXTRA_WAIT_MS = 5_000
_CALLER = Caller("", NO_DEADLINE)


@dataclass(slots=True)
class _Findings:
    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def run_check(config: Config) -> int:
    configure_logging("warning", "text")
    return asyncio.run(_check_all(config))


async def _check_all(config: Config) -> int:
    async with AsyncExitStack() as stack:
        workers = start_workers(config, stack)
        checks: dict[str, Callable[[_Findings], Awaitable[None]]] = {}
        for name, reranker in config.rerankers.items():
            in_use = name in ([MULTILINGUAL_MODELS] if config.rerank.chain is None else config.rerank.chain)
            if in_use or reranker.model != BUILT_IN_RERANKERS.get(name, {}).get("model"):
                checks[f"reranker {name}"] = partial(_check_reranker, name, config, workers)
        for name, embedder in config.embedders.items():
            is_built_in = embedder.model == BUILT_IN_EMBEDDERS.get(name, {}).get("model")
            if not is_built_in or name == (config.defaults.embedder or GRANITE_MULTILINGUAL):
                checks[f"embedder {name}"] = partial(_check_embedder, name, config, workers)
        for name in config.stores:
            checks[f"store {name}"] = partial(_check_store, name, config)
        for name in config.attached:
            checks[f"attached {name}"] = partial(_check_attached, name, config, workers)
        results = [await _run(title, check) for title, check in checks.items()]
    return 0 if all(results) else 1


async def _run(title: str, check: Callable[[_Findings], Awaitable[None]]) -> bool:
    findings = _Findings()
    try:
        await check(findings)
    except SetupError as error:
        findings.faults.append(str(error))
    except DependencyError as error:
        advice = {
            Reason.UNAUTHORIZED: "; check the key or password, and that it belongs to this host and region",
            Reason.BAD_REPLY: "; check that `kind` and `url` go together",
        }
        findings.faults.append(f"{error.reason.replace('_', ' ')}: {error}{advice.get(error.reason, '')}")
    verdict = "FAILED " if findings.faults else "warning" if findings.warnings else "ok     "
    facts = f": {', '.join(findings.facts)}" if findings.facts else ""
    print(f"{verdict} {title}{facts}")
    for line in (*findings.faults, *findings.warnings):
        print(f"        {line}")
    return not findings.faults


async def _check_reranker(name: str, config: Config, workers: Workers, findings: _Findings) -> None:
    settings = config.rerankers[name]
    reranker = make_reranker(name, config.model_copy(update={"rerankers": {name: _patient(settings)}}), workers)
    values: list[float] = []

    async def probe(query: str, *texts: str) -> list[float]:
        reply = await reranker.score(query, list(map(Text, texts)), "", _CALLER)
        if reply.shortfall:
            raise reply.shortfall
        scores = [score.value for score in reply.scores if score]
        values.extend(scores)
        return scores

    try:
        await _probe_languages(probe, name, settings, findings)
        if isinstance(settings, Remote) and settings.kind == "llm":
            await _probe_full_size(probe, settings, findings)
    finally:
        await reranker.close()
    spread = f"scores run from {min(values):.2f} to {max(values):.2f}"
    if settings.scale == "probability" and not 0 <= min(values) <= max(values) <= 1:
        findings.faults.append(f'{spread}, which look like logits; set scale = "logit" (or "raw" to leave them be)')
    elif settings.scale == "logit" and settings.kind != "local" and 0 <= min(values) <= max(values) <= 1:
        findings.warnings.append(f'{spread}, which look like probabilities; if so, set scale = "probability"')


async def _check_embedder(name: str, config: Config, workers: Workers, findings: _Findings) -> None:
    settings = config.embedders[name]
    embedder = make_embedder(name, config.model_copy(update={"embedders": {name: _patient(settings)}}), workers)

    async def probe(query: str, *texts: str) -> list[float]:
        asked = await embedder.embed_query(query, _CALLER)
        passages = await embedder.embed_passages(texts, _CALLER)
        return list(map(float, passages.vectors @ asked.vectors[0]))

    try:
        await _probe_languages(probe, name, settings, findings, calls=2)
        findings.facts.append(f"{await embedder.dimensions(_CALLER)} dimensions")
    finally:
        await embedder.close()


async def _check_store(name: str, config: Config, findings: _Findings) -> None:
    connection = EngineConnection(name, config.stores[name])
    try:
        findings.facts.append(await connection.read("version", connection.client.version))
        # Credentials for attached indexes may not allow writing.
        is_attached = any(source.store == name for attached in config.attached.values() for source in attached.sources)
        store = EngineStore(name, connection)
        collections = await store.collections(NO_DEADLINE)
        findings.facts.append(f"{len(collections)} collections")
        if collections or name == config.defaults.store or not is_attached:
            findings.faults += await trial_faults(store, name)
            findings.facts.append("written and searched")
    finally:
        await connection.client.close()


async def _check_attached(name: str, config: Config, workers: Workers, findings: _Findings) -> None:
    settings = config.attached[name]
    async with AsyncExitStack() as stack:
        connections = {
            store: EngineConnection(store, config.stores[store])
            for store in {source.store for source in settings.sources}
        }
        for connection in connections.values():
            stack.push_async_callback(connection.client.close)
        dimensions = None
        if settings.embedder in config.embedders:
            embedder = make_embedder(settings.embedder, config, workers)
            stack.push_async_callback(embedder.close)
            dimensions = await embedder.dimensions(_CALLER)
        findings.faults += await attachment_faults(settings, connections, dimensions)


async def _probe_languages(
    probe: Callable[..., Awaitable[list[float]]],
    name: str,
    settings: RerankerSettings | EmbedderSettings,
    findings: _Findings,
    calls: int = 1,
) -> None:
    latencies_ms = []
    for language, texts in _PROBES.items():
        started = monotonic()
        unrelated, related = await probe(*texts)
        latencies_ms.append((monotonic() - started) * 1000 / calls)
        if related <= unrelated and not (name in (ENGLISH_MODELS, GRANITE_ENGLISH) and language == "Chinese"):
            findings.warnings.append(f"it did not prefer the right {language} passage; it may not suit {language} text")
    # The first call also pays for connecting, or for loading the model.
    findings.facts.append(f"{latencies_ms[-1]:.0f} ms")
    if isinstance(settings, Remote) and latencies_ms[-1] > settings.timeout_ms:
        findings.faults.append(f"its latency is above timeout_ms = {settings.timeout_ms}, so calls will time out")


async def _probe_full_size(probe: Callable[..., Awaitable[list[float]]], settings: Remote, findings: _Findings) -> None:
    """A chat server may drop the start of a prompt that is too long for it, and with it the query, without a word."""
    query, unrelated, related = _PROBES["English"]
    count = settings.max_batch or DIALECTS["llm"].max_batch
    room = (settings.max_request_tokens or DIALECTS["llm"].max_request_tokens) // count - estimate_tokens(query)
    fillers = [
        clip_to_tokens(f"Notice {number}. " + f"{unrelated} " * room, max(room, 8)) for number in range(1, count)
    ]
    advice = "give the model a longer context, or lower max_request_tokens"
    started = monotonic()
    try:
        answer, *others = await probe(query, related, *fillers)
    except DependencyError as error:
        findings.faults.append(f"a full-size call failed ({error}); {advice}")
        return
    latency_ms = (monotonic() - started) * 1000
    findings.facts.append(f"{latency_ms:.0f} ms at full size")
    if others and answer <= max(others):
        findings.faults.append(f"in a full-size call it did not prefer the right passage; {advice}")
    if latency_ms > settings.timeout_ms:
        findings.faults.append(f"a full-size call takes longer than timeout_ms = {settings.timeout_ms}")


def _patient(settings: RerankerSettings | EmbedderSettings) -> RerankerSettings | EmbedderSettings:
    if not isinstance(settings, Remote):
        return settings
    return settings.model_copy(update={"timeout_ms": settings.timeout_ms + _EXTRA_WAIT_MS})
