"""Retrieve: recall, fuse, rerank, threshold, top k, context."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress, islice

from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.context import build_context
from shortlist.pipeline.explain import Fates, explain_absence, recall_places
from shortlist.pipeline.fusion import fuse, recall_support
from shortlist.pipeline.ordering import Ordering, Verdict, order
from shortlist.pipeline.recall import Recalled, Recaller
from shortlist.pipeline.rerank_chain import GuardedReranker, RerankChain, rerank, threshold_of
from shortlist.pipeline.variety import most_marginally_relevant, within_source_cap
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import timed
from shortlist.stores.protocol import Search
from shortlist.telemetry import signals
from shortlist.values.collections import CHANNELS, DENSE, KEYWORD, NO_EMBEDDER, Collection, Fusion, RankingSettings
from shortlist.values.documents import Document
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.requests import DEFAULT_CANDIDATES, LEAST_RECALLED, Ranking, RerankOptions, RetrieveRequest
from shortlist.values.results import Explanation, Hit, Outcome, Report, Retrieved, SkipReason

# With a cap on hits from one source, that source gets this many candidates for each hit it may have.
_CANDIDATES_PER_CAPPED_HIT = 4


class Retriever:
    def __init__(self, catalog: Catalog, chain: RerankChain) -> None:
        self._catalog = catalog
        self._chain = chain

    async def retrieve(self, request: RetrieveRequest, caller: Caller) -> Retrieved:
        collection = await self._catalog.find(request.collection)
        rerankers = self._chain.select(request.rerank.reranker, collection.language)
        depth = max(request.candidates or collection.ranking.candidates or DEFAULT_CANDIDATES, request.top_k)
        search = Search(collection, request.scope, max(depth, LEAST_RECALLED), caller.deadline)
        fusion = request.fusion.over(self._catalog.default_fusion(collection))
        report, fates = Report(), Fates()

        recalled = await self._recall(request, search, caller, report)
        with timed(report, "fuse"):
            rankings = _rankings(recalled, fusion)
            fused = _fuse(rankings, fusion)
            candidates = await self._read_candidates(request, search, fused, depth, fates)

        options = _rerank_options(request.rerank, collection.ranking)
        if skip_reason := _reason_to_skip(request, collection.ranking, recalled, candidates, rerankers, options):
            report.skip_reason, report.candidates, verdict = skip_reason, len(candidates), Verdict({})
        else:
            passages = [(document.id, document.passage) for document in candidates]
            verdict = await rerank(rerankers, request.query, passages, options, caller, report)
        support = recall_support(rankings) if verdict.prior else {}
        ordering = order(len(candidates), verdict, [support.get(document.id, 0) for document in candidates])
        report.evidence = ordering.evidence
        fates.reranked = {candidates[at].id: verdict.judgements[at].score for at in ordering.strengths}

        chosen = await _choose(request, candidates, ordering, fates)
        places = recall_places(recalled, {document.id for document in chosen})
        hits = [Hit(each, places[each.id], fused[each.id], fates.reranked.get(each.id)) for each in chosen]
        context = build_context(chosen, request.context_tokens) if request.context_tokens else None
        explanations = fates.explain(recalled, fused) if request.explain else []
        return Retrieved(hits, report, context, explanations + await self._explain_absent(request, search, fates))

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
        self, request: RetrieveRequest, search: Search, fused: Mapping[str, float], depth: int, fates: Fates
    ) -> list[Document]:
        ids = list(fused if request.explain or request.max_hits_per_source else islice(fused, depth))
        store = self._catalog.store_of(search.collection)
        documents = list((await store.documents(search, ids, vectors=request.diversity > 0)).values())
        within = within_source_cap(documents, request.max_hits_per_source * _CANDIDATES_PER_CAPPED_HIT)
        eligible = list(compress(documents, within))
        fates.settle(compress(documents, (not each for each in within)), Outcome.SOURCE_CAP)
        fates.settle(eligible[depth:], Outcome.BELOW_CANDIDATES)
        return eligible[:depth]

    async def _explain_absent(self, request: RetrieveRequest, search: Search, fates: Fates) -> list[Explanation]:
        absent = [id_ for id_ in dict.fromkeys(request.explain_ids) if id_ not in fates.outcomes]
        if not absent:
            return []
        unfiltered = replace(search, scope=replace(search.scope, filter=None))
        readable = await self._catalog.store_of(search.collection).documents(unfiltered, absent)
        return [explain_absence(id_, readable.get(id_), search.scope) for id_ in absent]


def _channels(request: RetrieveRequest, collection: Collection) -> Sequence[str]:
    if collection.embedder != NO_EMBEDDER or request.query_vector is not None:
        return request.channels or CHANNELS
    if DENSE in request.channels:
        raise InvalidArgumentError(
            "is needed for dense recall, as the collection has no embedder", field="query_vector"
        )
    return [KEYWORD]


def _fuse(rankings: Sequence[Ranking], fusion: Fusion) -> dict[str, float]:
    with signals.span("fuse", {signals.FUSION_METHOD: str(fusion.method)}) as span:
        fused = fuse(rankings, fusion)
        span.set_attribute(signals.CANDIDATES, len(fused))
        return fused


def _rankings(recalled: Sequence[Recalled], fusion: Fusion) -> list[Ranking]:
    # A channel of weight 0 still gives the order when it is the only one left.
    has_weight = any(fusion.weight(each.channel) for each in recalled)
    return [Ranking.of(each.matches, fusion.weight(each.channel) if has_weight else 1) for each in recalled]


def _rerank_options(asked: RerankOptions, defaults: RankingSettings) -> RerankOptions:
    """A collection's threshold and prior suit the configured chain, so they do not follow a request to another."""
    if asked.reranker:
        return asked
    return replace(
        asked,
        min_score=defaults.min_rerank_score if asked.min_score is None else asked.min_score,
        prior=defaults.prior if asked.prior is None else asked.prior,
    )


def _reason_to_skip(
    request: RetrieveRequest,
    settings: RankingSettings,
    recalled: Sequence[Recalled],
    candidates: Sequence[Document],
    rerankers: Sequence[GuardedReranker],
    options: RerankOptions,
) -> SkipReason | None:
    """A threshold needs scores, so nothing is skipped while one applies."""
    if not rerankers or not candidates or threshold_of(rerankers, 0, options) is not None:
        return None
    if settings.skip_rerank_when_few and len(candidates) <= request.top_k:
        return SkipReason.FEW_CANDIDATES
    if places := settings.skip_rerank_when_agreed:
        leaders = [{id_ for id_, _ in each.matches[:places]} for each in recalled if each.variant == 0]
        if len(leaders) == len(CHANNELS) and leaders[0] == leaders[1]:
            return SkipReason.CHANNELS_AGREE
    return None


async def _choose(
    request: RetrieveRequest, candidates: Sequence[Document], ordering: Ordering, fates: Fates
) -> list[Document]:
    passed = [candidates[position] for position in ordering.kept]
    positions = list(compress(ordering.kept, within_source_cap(passed, request.max_hits_per_source)))
    eligible = [candidates[position] for position in positions]
    chosen = eligible[: request.top_k]
    if request.diversity and eligible:
        all_scored = all(position in ordering.strengths for position in positions)
        strengths = [ordering.strengths[at] if all_scored else -rank for rank, at in enumerate(positions)]
        picks = await asyncio.to_thread(most_marginally_relevant, eligible, strengths, request.diversity, request.top_k)
        chosen = [eligible[pick] for pick in picks]
    fates.settle(chosen, Outcome.RETURNED)
    fates.settle(eligible[: request.top_k], Outcome.TOO_SIMILAR)
    fates.settle(eligible, Outcome.BELOW_TOP_K)
    fates.settle(passed, Outcome.SOURCE_CAP)
    fates.settle(candidates, Outcome.BELOW_THRESHOLD)
    return chosen
