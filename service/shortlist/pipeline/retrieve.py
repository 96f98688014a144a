"""Retrieve: recall, fuse, rerank, threshold, top k, context."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from shortlist.catalog import Catalog
from shortlist.pipeline.candidates import Candidate, settle
from shortlist.pipeline.context import build_context
from shortlist.pipeline.corpus import Corpus
from shortlist.pipeline.explain import explain, recall_places
from shortlist.pipeline.ranking import FusedRecall, Verdict, mark_distant
from shortlist.pipeline.rerank_chain import Choice, RerankChain, rerank
from shortlist.pipeline.selection import select, within_source_cap
from shortlist.pipeline.texts import Reader
from shortlist.pipeline.thesauri import Thesauri
from shortlist.resilience import budgets
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import report_degradation, timed
from shortlist.resilience.work import compute
from shortlist.stores.neighbors import neighbors_of
from shortlist.stores.protocol import OVERTAKEN_PAUSES_S
from shortlist.text.excerpts import Excerpter
from shortlist.text.synonyms import expand
from shortlist.values.checkpoints import QUICK_SIZE, checkpoint, checkpointed
from shortlist.values.collections import CHANNELS
from shortlist.values.documents import Document, Key, Span
from shortlist.values.errors import Reason
from shortlist.values.locations import Place
from shortlist.values.requests import RetrieveRequest
from shortlist.values.results import Degradation, Hit, Outcome, Recalled, Report, Retrieved, SkipReason

# With a cap on hits from one source, that source gets this many candidates for each hit it may have.
_CANDIDATES_PER_CAPPED_HIT = 4


class Retriever:
    """Answers `Retrieve`."""

    def __init__(self, catalog: Catalog, chain: RerankChain, thesauri: Thesauri) -> None:
        self._catalog = catalog
        self._chain = chain
        self._thesauri = thesauri

    async def retrieve(self, request: RetrieveRequest, caller: Caller) -> Retrieved:
        report = Report()
        corpus = await Corpus.find(self._catalog, request, caller, report)
        query = _Query(request, corpus, self._rerankers(request, corpus), caller, report)
        for pause in (*OVERTAKEN_PAUSES_S, None):
            recalled = await corpus.recall(self._thesauri)
            with timed(report, "fuse"):
                fused = await corpus.fuse()
                read = await query.read(fused)
            if pause is None or not query.should_start_again():
                break
            await asyncio.sleep(pause)
        candidates = query.candidates(read)
        verdict = await query.rerank(candidates, recalled)
        hits = await compute(select, request, candidates, verdict, fused, caller.deadline, report)
        return await query.answer(hits, read, recalled, fused)

    def _rerankers(self, request: RetrieveRequest, corpus: Corpus) -> list[Choice]:
        choices = self._chain.choose(request.rerank, corpus.first.ranking, corpus.language)
        if corpus.has_one_scale or request.rerank.prior is not None:
            return choices
        # Each collection's best would otherwise get the whole prior, however poor it is.
        return [replace(choice, prior=0) for choice in choices]


class _Query:
    """The stages of one Retrieve that follow fusion."""

    def __init__(
        self, request: RetrieveRequest, corpus: Corpus, choices: Sequence[Choice], caller: Caller, report: Report
    ) -> None:
        self._request, self._corpus, self._choices = request, corpus, choices
        self._caller, self._report = caller, report
        self._unread = 0
        self._started = time.monotonic()

    async def read(self, fused: FusedRecall[Key]) -> list[Candidate]:
        """As many of the fused documents as the later stages need, in their order after boosts."""
        request, corpus = self._request, self._corpus
        boosts = [it.ranking.boosts if request.boosts is None else request.boosts for it in corpus.collections]
        reads_all = request.explain or request.max_hits_per_source or any(boosts)
        keys = list(fused.scores if reads_all else islice(fused.scores, corpus.depth))
        if not (reads_all or self._choices or request.diversity):
            # Nothing can change the order, so the rest are needed only if one of the hits has gone.
            read = await corpus.read(keys[: request.top_k], vectors=False)
            if len(read) == len(keys[: request.top_k]):
                self._unread = len(keys) - len(read)
                return read
        read = await corpus.read(keys, vectors=request.diversity > 0 and corpus.has_one_scale)

        def boosted() -> list[Candidate]:
            now, by_key = time.time(), {candidate.key: candidate for candidate in read}
            for candidate in checkpointed(read):
                candidate.boost = boosts[candidate.key[0]].of(candidate.document.metadata, now)
            return [by_key[key] for key in fused.boosted({candidate.key: candidate.boost for candidate in read})]

        return await compute(boosted) if any(boosts) else read

    def should_start_again(self) -> bool:
        """If a write removed what recall had found, and there is ample time."""
        if not self._corpus.is_overtaken or self._caller.is_hurried or self._report.degradations:
            return False
        return self._caller.deadline.remaining > budgets.time_for_another_try(time.monotonic() - self._started)

    def candidates(self, read: Sequence[Candidate]) -> list[Candidate]:
        """Those that the reranker is asked about."""
        eligible = within_source_cap(read, self._request.max_hits_per_source * _CANDIDATES_PER_CAPPED_HIT)
        settle(eligible[self._corpus.depth :], Outcome.BELOW_CANDIDATES)
        return eligible[: self._corpus.depth]

    async def rerank(self, candidates: Sequence[Candidate], recalled: Sequence[Recalled[Key]]) -> Verdict:
        request, caller, report, thesauri = self._request, self._caller, self._report, self._corpus.thesauri
        if thesauri and (expanded := await compute(expand, request.query, thesauri)) != request.query:
            report.expanded_query = expanded
        if skip_reason := self._reason_to_skip(candidates, recalled):
            report.skip_reason, report.candidates = skip_reason, len(candidates) + self._unread
            return Verdict({})
        if request.excerpt_offsets or (request.reach and any(it.document.place for it in candidates)):
            caller = caller.within(budgets.budget_before_finishing(caller.deadline.remaining, report.seconds["fuse"]))
        reader = Reader(request.query, self._corpus.language, thesauri if report.expanded_query else ())
        passages = mark_distant({it.key: it.document.as_passage() for it in candidates}, recalled)
        return await rerank(self._choices, reader, passages, request.rerank, caller, report)

    async def answer(
        self,
        chosen: Sequence[Candidate],
        read: Sequence[Candidate],
        recalled: Sequence[Recalled[Key]],
        fused: FusedRecall[Key],
    ) -> Retrieved:
        """The hits, with whatever else the request asks for."""
        request, corpus = self._request, self._corpus
        surroundings = await corpus.surroundings(chosen) if request.reach else {}
        excerpts = await compute(self._excerpts, chosen) if request.excerpt_offsets else {}
        absent = await corpus.explain_absent(read) if request.explain_ids else []

        def assemble() -> Retrieved:
            places = recall_places(recalled, {hit.key for hit in chosen})
            hits = [
                Hit(
                    hit.collection,
                    hit.document,
                    places[hit.key],
                    fused.scores[hit.key],
                    hit.rerank_score,
                    excerpts.get(hit.key, ()),
                    self._neighbors(hit, surroundings),
                )
                for hit in chosen
            ]
            context = build_context(hits, surroundings, request.context_tokens) if request.context_tokens else None
            explanations = explain(read, recalled, fused.scores) + absent if request.explain else []
            return Retrieved(hits, self._report, corpus.has_shared_scores, context, explanations)

        return await compute(assemble)

    def _reason_to_skip(self, candidates: Sequence[Candidate], recalled: Sequence[Recalled[Key]]) -> SkipReason | None:
        """A threshold needs scores, so nothing is skipped while one applies."""
        settings = self._corpus.first.ranking
        if not self._choices:
            return SkipReason.NOOP_REQUESTED
        if not candidates or self._choices[0].min_score is not None:
            return None
        if settings.skip_rerank_when_few and len(candidates) <= self._request.top_k:
            return SkipReason.FEW_CANDIDATES
        if places := settings.skip_rerank_when_agreed:
            leaders = [{key for key, _ in ranked.matches[:places]} for ranked in recalled if ranked.variant == 0]
            if len(leaders) == len(CHANNELS) and leaders[0] == leaders[1]:
                return SkipReason.CHANNELS_AGREE
        return None

    def _neighbors(self, hit: Candidate, surroundings: Mapping[str, Mapping[Place, Document]]) -> list[Document]:
        reach = self._request.neighbors
        return neighbors_of(hit.document, surroundings.get(hit.collection, {}), reach) if reach else []

    def _excerpts(self, hits: Sequence[Candidate]) -> dict[Key, list[Span]]:
        """For as many of the hits as there is time for."""
        deadline, spans = self._caller.deadline.extended(budgets.FINISHING_GRACE_S), dict[Key, list[Span]]()
        excerpter = Excerpter(self._report.expanded_query or self._request.query, self._corpus.language)
        for hit in hits:
            checkpoint(slow=len(hit.document.text) > QUICK_SIZE)
            if not deadline.remaining:
                detail = f"there was time to mark only {len(spans)} hits"
                report_degradation(self._report, Degradation("excerpt", "offsets", Reason.DEADLINE, detail))
                break
            spans[hit.key] = excerpter.spans(hit.document.as_passage())
        return spans
