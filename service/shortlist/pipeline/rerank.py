"""Rerank: the caller's own documents, fused if they come with rankings, through the same chain as Retrieve."""

from shortlist.pipeline.fusion import fuse
from shortlist.pipeline.ranking import Verdict, rank
from shortlist.pipeline.rerank_chain import RerankChain, rerank
from shortlist.pipeline.texts import Reader
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import timed
from shortlist.resilience.work import compute
from shortlist.telemetry import signals
from shortlist.values.checkpoints import checkpointed
from shortlist.values.collections import Fusion
from shortlist.values.documents import Passage, is_blank
from shortlist.values.requests import RerankRequest
from shortlist.values.results import Report, Reranked, RerankResult


async def rerank_documents(chain: RerankChain, request: RerankRequest, caller: Caller) -> Reranked:
    choices = chain.choose(request.rerank)
    report = Report()
    fused: dict[str, float] = {}
    if request.rankings:
        with timed(report, "fuse"), signals.span("fuse", {signals.FUSION_METHOD: "rrf"}):
            fused = await compute(fuse, request.rankings, request.fusion.over(Fusion()))
    indexes = _candidate_indexes(request, fused)
    passages = [Passage(request.ids[index] or str(index), request.texts[index]) for index in indexes]
    verdict = await rerank(choices, Reader(request.query), passages, request.rerank, caller, report)
    return await compute(_conclude, request, indexes, fused, verdict, report)


def _candidate_indexes(request: RerankRequest, fused: dict[str, float]) -> list[int]:
    """The first document with each id: in fused order, then as they came."""
    first_with_id: dict[str | int, int] = {}
    for index, id_ in enumerate(request.ids):
        first_with_id.setdefault(id_ or index, index)
    unranked = [index for id_, index in first_with_id.items() if id_ not in fused]
    if not request.rankings:
        unranked.sort(key=lambda index: is_blank(request.texts[index]))
    return [first_with_id[id_] for id_ in fused] + unranked


def _conclude(
    request: RerankRequest, indexes: list[int], fused: dict[str, float], verdict: Verdict, report: Report
) -> Reranked:
    ordering = rank([request.ids[index] for index in indexes], verdict, request.top_n)
    report.evidence = ordering.evidence
    results = []
    for position in checkpointed(ordering.kept[: request.top_n]):
        index, judgement = indexes[position], verdict.judgements.get(position)
        score, logit = (judgement.score, judgement.logit) if judgement else (None, None)
        results.append(RerankResult(index, score, logit, fused.get(request.ids[index])))
    return Reranked(results, report)
