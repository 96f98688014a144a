"""Rerank: the caller's own documents, fused if they come with rankings, through the same chain as Retrieve."""

from shortlist.pipeline.fusion import fuse
from shortlist.pipeline.ordering import order
from shortlist.pipeline.rerank_chain import RerankChain, rerank
from shortlist.resilience.deadline import Caller
from shortlist.resilience.guard import timed
from shortlist.telemetry import signals
from shortlist.values.collections import Fusion
from shortlist.values.documents import is_blank
from shortlist.values.requests import RerankRequest
from shortlist.values.results import Report, Reranked, RerankResult


async def rerank_documents(chain: RerankChain, request: RerankRequest, caller: Caller) -> Reranked:
    rerankers = chain.select(request.rerank.reranker)
    report = Report()
    first_with_id: dict[str | int, int] = {}
    for index, id_ in enumerate(request.ids):
        first_with_id.setdefault(id_ or index, index)
    fused: dict[str, float] = {}
    if request.rankings:
        with timed(report, "fuse"), signals.span("fuse", {signals.FUSION_METHOD: "rrf"}):
            fused = fuse(request.rankings, request.fusion.over(Fusion()))
    indexes = [first_with_id[id_] for id_ in fused] + [
        index for id_, index in first_with_id.items() if id_ not in fused
    ]
    if not request.rankings:
        indexes.sort(key=lambda index: is_blank(request.texts[index]))

    passages = [(request.ids[index] or str(index), request.texts[index]) for index in indexes]
    verdict = await rerank(rerankers, request.query, passages, request.rerank, caller, report)
    ordering = order(len(indexes), verdict)
    report.evidence = ordering.evidence
    scores = {position: judgement.score for position, judgement in verdict.judgements.items()}
    kept = ordering.kept[: request.top_n]
    return Reranked(
        [RerankResult(indexes[at], scores.get(at), fused.get(request.ids[indexes[at]])) for at in kept], report
    )
