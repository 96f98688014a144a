"""Retrieve: recall, fuse, rerank, threshold, top k, context."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, islice

from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.context import build_context
from shortlist.pipeline.explain import Outcomes, explain_absent, recall_places
from shortlist.pipeline.neighbors import neighbors_of, read_surroundings
from shortlist.pipeline.ranking import FusedRecall, Ordering, Verdict, foreign_to, rank
from shortlist.pipeline.reading import excerpt_spans
from shortlist.pipeline.recall import Recaller
from shortlist.pipeline.rerank_chain import Choice, RerankChain, rerank
from shortlist.pipeline.variety import most_marginally_relevant, within_source_cap
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller, Deadline
from shortlist.resilience.guard import report_degradation, timed
from shortlist.resilience.turns import in_turns
from shortlist.stores.protocol import Search
from shortlist.telemetry import signals
from shortlist.values.collections import CHANNELS, DENSE, KEYWORD, NO_EMBEDDER, Collection, Fusion, RankingSettings
from shortlist.values.documents import Document, Span
from shortlist.values.errors import InvalidArgumentError, Reason, unknown_name
from shortlist.values.requests import DEFAULT_CANDIDATES, MIN_RECALLED, RetrieveRequest
from shortlist.values.results import Degradation, Explanation, Hit, Outcome, Recalled, Report, Retrieved, SkipReason
from shortlist.values.steps import SLOW, Steps, one_step

# With a cap on hits from one source, that source gets this many candidates for each hit it may have.
_CANDIDATES_PER_CAPPED_HIT = 4
_QUICK_MATCHES = 1_000


class Retriever:
    """Answers `Retrieve`."""

    def __init__(self, catalog: Catalog, chain: RerankChain) -> None:
        self._catalog = catalog
        self._chain = chain

    async def retrieve(self, request: RetrieveRequest, caller: Caller) -> Retrieved:
        collection = await self._catalog.find(request.collection)
        choices = self._chain.choose(request.rerank, collection)
        depth = max(request.candidates or collection.ranking.candidates or DEFAULT_CANDIDATES, request.top_k)
        fusion = request.fusion.over(self._catalog.default_fusion(collection))
        report, outcomes = Report(), Outcomes()
        search = Search(collection, request.scope, max(depth, MIN_RECALLED), caller.deadline, report=report)

        recalled = await self._recall(request, search, caller, report)
        is_large = sum(len(ranked.matches) for ranked in recalled) > _QUICK_MATCHES
        with timed(report, "fuse"):
            fused = await in_turns(one_step(partial(_fuse, recalled, fusion), slow=is_large), caller.tenant)
            candidates = await self._read_candidates(request, search, fused.scores, depth, outcomes)

        if skip_reason := _reason_to_skip(request, collection.ranking, recalled, candidates, choices):
            report.skip_reason, report.candidates, verdict = skip_reason, len(candidates), Verdict({})
        else:
            passages = [document.as_passage() for document in candidates]
            turn = caller
            if request.excerpt_offsets or (request.reach and any(document.place for document in candidates)):
                turn = caller.within(budgets.budget_before_finishing(caller.deadline.remaining, report.seconds["fuse"]))
            options = replace(request.rerank, language=collection.language)
            verdict = await rerank(choices, request.query, passages, options, turn, report)

        def choose() -> Steps[list[Document]]:
            yield SLOW if is_large else None
            texts = {document.id: document.text for document in candidates}
            foreign = foreign_to(request.query, texts) if verdict.prior else ()
            ordering = rank(list(texts), verdict, request.top_k, fused, foreign)
            report.evidence, report.prior = ordering.evidence, verdict.prior
            outcomes.reranked = {candidates[at].id: verdict.judgements[at].score for at in ordering.strengths}
            return (yield from _choose(request, candidates, ordering, outcomes, caller.deadline, report))

        chosen = await in_turns(choose(), caller.tenant)
        store = self._catalog.store_of(collection)
        surroundings = await read_surroundings(store, search, chosen, request.reach, report) if request.reach else {}
        excerpts = await _excerpts(request, collection.language, chosen, caller, report)

        def conclude() -> Steps[Retrieved]:
            yield SLOW if is_large else None
            places = recall_places(recalled, {document.id for document in chosen})
            hits = [
                Hit(
                    document,
                    places[document.id],
                    fused.scores[document.id],
                    outcomes.reranked.get(document.id),
                    spans,
                    neighbors_of(document, surroundings, request.neighbors) if request.neighbors else (),
                )
                for document, spans in zip(chosen, excerpts, strict=True)
            ]
            budget = request.context_tokens
            context = (yield from build_context(chosen, surroundings, budget)) if budget else None
            return Retrieved(hits, report, context, outcomes.explain(recalled, fused.scores) if request.explain else [])

        retrieved = await in_turns(conclude(), caller.tenant)
        absent = await self._explain_absent(request, search, outcomes)
        return replace(retrieved, explanations=[*retrieved.explanations, *absent]) if absent else retrieved

    async def _recall(self, request: RetrieveRequest, search: Search, caller: Caller, report: Report) -> list[Recalled]:
        collection, vector = search.collection, request.query_vector
        if vector is not None and collection.dimensions not in (0, len(vector)):
            raise InvalidArgumentError(
                f"has {len(vector)} dimensions, but the collection has {collection.dimensions}", field="query_vector"
            )
        channels = _channels(request, collection)
        must_embed = (
            DENSE in channels and collection.embedder != NO_EMBEDDER and (vector is None or request.query_variants)
        )
        embedder = self._catalog.embedder_of(collection) if must_embed else None
        recaller = Recaller(self._catalog.store_of(collection), embedder, search, caller, report)
        return await recaller.recall(channels, [request.query, *request.query_variants], vector)

    async def _read_candidates(
        self, request: RetrieveRequest, search: Search, fused: Mapping[str, float], depth: int, outcomes: Outcomes
    ) -> list[Document]:
        ids = list(fused if request.explain or request.max_hits_per_source else islice(fused, depth))
        store = self._catalog.store_of(search.collection)
        documents = list((await store.documents(search, ids, vectors=request.diversity > 0)).values())
        within = within_source_cap(documents, request.max_hits_per_source * _CANDIDATES_PER_CAPPED_HIT)
        eligible = list(compress(documents, within))
        outcomes.settle(compress(documents, (not is_within for is_within in within)), Outcome.SOURCE_CAP)
        outcomes.settle(eligible[depth:], Outcome.BELOW_CANDIDATES)
        return eligible[:depth]

    async def _explain_absent(self, request: RetrieveRequest, search: Search, outcomes: Outcomes) -> list[Explanation]:
        absent = [id_ for id_ in dict.fromkeys(request.explain_ids) if id_ not in outcomes.by_id]
        if not absent:
            return []
        unfiltered = replace(search, scope=replace(search.scope, filter=None))
        readable = await self._catalog.store_of(search.collection).documents(unfiltered, absent)
        return await in_turns(explain_absent(absent, readable, search.scope), search.scope.tenant)


def _channels(request: RetrieveRequest, collection: Collection) -> Sequence[str]:
    for channel in request.channels:
        if channel not in collection.channels:
            raise unknown_name("channels", channel, collection.channels)
    channels = request.channels or collection.channels
    has_vector = collection.embedder != NO_EMBEDDER or request.query_vector is not None
    if has_vector or DENSE not in channels:
        return channels
    if request.channels or KEYWORD not in channels:
        raise InvalidArgumentError(
            "is needed for dense recall, as the collection has no embedder", field="query_vector"
        )
    return [KEYWORD]


def _fuse(recalled: Sequence[Recalled], fusion: Fusion) -> FusedRecall:
    with signals.span("fuse", {signals.FUSION_METHOD: str(fusion.method)}) as span:
        fused = FusedRecall(recalled, fusion)
        span.set_attribute(signals.CANDIDATES, len(fused.scores))
        return fused


def _reason_to_skip(
    request: RetrieveRequest,
    settings: RankingSettings,
    recalled: Sequence[Recalled],
    candidates: Sequence[Document],
    choices: Sequence[Choice],
) -> SkipReason | None:
    """A threshold needs scores, so nothing is skipped while one applies."""
    if not choices or not candidates or choices[0].min_score is not None:
        return None
    if settings.skip_rerank_when_few and len(candidates) <= request.top_k:
        return SkipReason.FEW_CANDIDATES
    if places := settings.skip_rerank_when_agreed:
        leaders = [{id_ for id_, _ in ranked.matches[:places]} for ranked in recalled if ranked.variant == 0]
        if len(leaders) == len(CHANNELS) and leaders[0] == leaders[1]:
            return SkipReason.CHANNELS_AGREE
    return None


def _choose(
    request: RetrieveRequest,
    candidates: Sequence[Document],
    ordering: Ordering,
    outcomes: Outcomes,
    deadline: Deadline,
    report: Report,
) -> Steps[list[Document]]:
    passed = [candidates[position] for position in ordering.kept]
    positions = list(compress(ordering.kept, within_source_cap(passed, request.max_hits_per_source)))
    eligible = [candidates[position] for position in positions]
    chosen = eligible[: request.top_k]
    if request.diversity and eligible:
        all_scored = all(position in ordering.strengths for position in positions)
        strengths = [ordering.strengths[at] if all_scored else -place for place, at in enumerate(positions)]
        deadline = deadline.extended(budgets.FINISHING_GRACE_S)
        picks = yield from most_marginally_relevant(eligible, strengths, request.diversity, request.top_k, deadline)
        if len(picks) < len(chosen):
            detail = f"there was time to choose only {len(picks)} hits"
            report_degradation(report, Degradation("diversity", "mmr", Reason.DEADLINE, detail))
        in_order = dict.fromkeys([*picks, *range(len(eligible))])
        chosen = [eligible[pick] for pick in islice(in_order, request.top_k)]
    outcomes.settle(chosen, Outcome.RETURNED)
    outcomes.settle(eligible[: request.top_k], Outcome.TOO_SIMILAR)
    outcomes.settle(eligible, Outcome.BELOW_TOP_K)
    outcomes.settle(passed, Outcome.SOURCE_CAP)
    outcomes.settle(candidates, Outcome.BELOW_THRESHOLD)
    return chosen


async def _excerpts(
    request: RetrieveRequest, language: str, hits: Sequence[Document], caller: Caller, report: Report
) -> list[list[Span]]:
    spans: list[list[Span]] = []
    if request.excerpt_offsets and hits:
        caller = replace(caller, deadline=caller.deadline.extended(budgets.FINISHING_GRACE_S))
        spans = await excerpt_spans(request.query, language, [document.as_passage() for document in hits], caller)
        if len(spans) < len(hits):
            detail = f"there was time to mark only {len(spans)} hits"
            report_degradation(report, Degradation("excerpt", "offsets", Reason.DEADLINE, detail))
    return spans + [[]] * (len(hits) - len(spans))
