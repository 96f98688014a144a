"""Retrieve: recall, fuse, rerank, threshold, top k, context."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, islice

from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.context import build_context
from shortlist.pipeline.corpus import Corpus, OneCollection, with_synonyms
from shortlist.pipeline.explain import Outcomes, recall_places
from shortlist.pipeline.neighbors import neighbors_of
from shortlist.pipeline.ranking import FusedRecall, Ordering, Verdict, foreign_to, mark_distant, rank
from shortlist.pipeline.reading import excerpt_spans, glossed
from shortlist.pipeline.reindex.reads import successor_after
from shortlist.pipeline.rerank_chain import Choice, RerankChain, rerank
from shortlist.pipeline.several import SeveralCollections, find_several
from shortlist.pipeline.variety import most_marginally_relevant, within_source_cap
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller, Deadline
from shortlist.resilience.guard import report_degradation, timed
from shortlist.resilience.racing import all_or_first_error
from shortlist.resilience.turns import in_turns
from shortlist.telemetry import signals
from shortlist.values.collections import CHANNELS, Collection, RankingSettings
from shortlist.values.documents import Document, Passage, Span
from shortlist.values.errors import Reason
from shortlist.values.requests import DEFAULT_CANDIDATES, RetrieveRequest
from shortlist.values.results import Degradation, Hit, Outcome, Recalled, Report, Retrieved, SkipReason
from shortlist.values.steps import SLOW, Steps, map_steps, one_step

# With a cap on hits from one source, that source gets this many candidates for each hit it may have.
_CANDIDATES_PER_CAPPED_HIT = 4
_QUICK_MATCHES = 1_000


class Retriever:
    """Answers `Retrieve`."""

    def __init__(self, catalog: Catalog, chain: RerankChain) -> None:
        self._catalog = catalog
        self._chain = chain

    async def retrieve(self, request: RetrieveRequest, caller: Caller) -> Retrieved:
        report = Report()
        if len(request.collections) == 1:
            collections = [await self._catalog.find(request.collections[0])]
        else:
            collections = await find_several(self._catalog, request.collections, caller, report)
        try:
            return await self._retrieve(request, collections, caller, report)
        except Exception as error:
            asking = (successor_after(error, self._catalog, collection, caller.deadline) for collection in collections)
            if not any(await all_or_first_error(asking)):
                raise
        return await self.retrieve(request, caller)

    async def _retrieve(
        self, request: RetrieveRequest, collections: Sequence[Collection], caller: Caller, report: Report
    ) -> Retrieved:
        depth = max(request.candidates or collections[0].ranking.candidates or DEFAULT_CANDIDATES, request.top_k)
        corpus: Corpus
        if len(request.collections) == 1:
            corpus = OneCollection(self._catalog, collections[0], request, depth, caller, report)
        else:
            corpus = SeveralCollections(self._catalog, collections, request, depth, caller, report)
        collection, outcomes = corpus.collection, Outcomes()
        choices = self._chain.choose(request.rerank, collection)
        # Each collection's best would otherwise get the whole prior, however poor it is.
        if not corpus.has_one_scale and request.rerank.prior is None:
            choices = [replace(choice, prior=0) for choice in choices]

        recalled = await corpus.recall()
        is_large = sum(len(ranked.matches) for ranked in recalled) > _QUICK_MATCHES
        with timed(report, "fuse"):
            fused = await in_turns(one_step(partial(_fuse, corpus, recalled), slow=is_large), caller.tenant)
            candidates = await _read_candidates(request, corpus, fused, depth, outcomes)
        query = await with_synonyms(request.query, collection, caller)
        report.expanded_query = "" if query == request.query else query

        if skip_reason := _reason_to_skip(request, collection.ranking, recalled, candidates, choices):
            report.skip_reason, report.candidates, verdict = skip_reason, len(candidates), Verdict({})
        else:
            passages = mark_distant(map(Document.as_passage, candidates), recalled)
            if report.expanded_query:
                passages = await _glossed(request.query, collection, passages, caller, report)
            turn = caller
            if request.excerpt_offsets or (request.reach and any(document.place for document in candidates)):
                turn = caller.within(budgets.budget_before_finishing(caller.deadline.remaining, report.seconds["fuse"]))
            options = replace(request.rerank, language=collection.language)
            verdict = await rerank(choices, request.query, passages, options, turn, report)

        def choose() -> Steps[list[Document]]:
            yield SLOW if is_large else None
            texts = {document.id: document.text for document in candidates}
            foreign = foreign_to(request.query, texts) if verdict.prior else ()
            ordering = rank(list(texts), verdict, request.top_k, fused, foreign, outcomes.boosts)
            report.evidence, report.prior = ordering.evidence, verdict.prior
            outcomes.reranked = {candidates[at].id: verdict.judgements[at].score for at in ordering.strengths}
            return (yield from _choose(request, candidates, ordering, outcomes, caller.deadline, report))

        chosen = await in_turns(choose(), caller.tenant)
        surroundings = await corpus.surroundings(chosen) if request.reach else {}
        excerpts = (
            await _excerpts(query, collection.language, chosen, caller, report) if request.excerpt_offsets else []
        )
        absent = await corpus.explain_absent(outcomes.by_id) if request.explain_ids else []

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
                for document, spans in zip(chosen, excerpts + [[]] * (len(chosen) - len(excerpts)), strict=True)
            ]
            budget = request.context_tokens
            context = (yield from build_context(chosen, surroundings, budget)) if budget else None
            explanations = outcomes.explain(recalled, fused.scores) if request.explain else []
            return corpus.attribute(Retrieved(hits, report, collection.name, context, explanations + absent))

        return await in_turns(conclude(), caller.tenant)


def _fuse(corpus: Corpus, recalled: Sequence[Recalled]) -> FusedRecall:
    with signals.span("fuse", {signals.FUSION_METHOD: str(corpus.fusion.method)}) as span:
        fused = corpus.fuse(recalled)
        span.set_attribute(signals.CANDIDATES, len(fused.scores))
        return fused


async def _read_candidates(
    request: RetrieveRequest, corpus: Corpus, fused: FusedRecall, depth: int, outcomes: Outcomes
) -> list[Document]:
    reads_all = request.explain or request.max_hits_per_source or corpus.has_boosts
    ids = list(fused.scores if reads_all else islice(fused.scores, depth))
    documents = await corpus.documents(ids, vectors=request.diversity > 0 and corpus.has_one_scale)
    if corpus.has_boosts:
        now, by_id = time.time(), {document.id: document for document in documents}
        boosting = map_steps(lambda document: corpus.boosts_for(document.id).of(document.metadata, now), documents)
        outcomes.boosts = dict(zip(by_id, await in_turns(boosting, request.scope.tenant), strict=True))
        documents = [by_id[id_] for id_ in fused.boosted(outcomes.boosts)]
    within = within_source_cap(documents, request.max_hits_per_source * _CANDIDATES_PER_CAPPED_HIT)
    eligible = list(compress(documents, within))
    outcomes.settle(compress(documents, (not is_within for is_within in within)), Outcome.SOURCE_CAP)
    outcomes.settle(eligible[depth:], Outcome.BELOW_CANDIDATES)
    return eligible[:depth]


def _reason_to_skip(
    request: RetrieveRequest,
    settings: RankingSettings,
    recalled: Sequence[Recalled],
    candidates: Sequence[Document],
    choices: Sequence[Choice],
) -> SkipReason | None:
    """A threshold needs scores, so nothing is skipped while one applies."""
    if not choices:
        return SkipReason.NOOP_REQUESTED
    if not candidates or choices[0].min_score is not None:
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


async def _glossed(
    query: str, collection: Collection, passages: Sequence[Passage], caller: Caller, report: Report
) -> list[Passage]:
    done = await glossed(query, collection, passages, caller)
    if len(done) < len(passages):
        detail = f"there was time to mark synonyms in only {len(done)} candidates"
        report_degradation(report, Degradation("excerpt", "synonyms", Reason.DEADLINE, detail))
    return [*done, *passages[len(done) :]]


async def _excerpts(
    query: str, language: str, hits: Sequence[Document], caller: Caller, report: Report
) -> list[list[Span]]:
    """For as many of the hits as there is time for."""
    caller = replace(caller, deadline=caller.deadline.extended(budgets.FINISHING_GRACE_S))
    spans = await excerpt_spans(query, language, [document.as_passage() for document in hits], caller)
    if len(spans) < len(hits):
        detail = f"there was time to mark only {len(spans)} hits"
        report_degradation(report, Degradation("excerpt", "offsets", Reason.DEADLINE, detail))
    return spans
