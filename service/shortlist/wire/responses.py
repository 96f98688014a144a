"""Writes Retrieve and Rerank responses. An enum's protobuf name is its Python name behind a prefix."""

from collections.abc import Iterable, Sequence
from itertools import chain

from shortlist.telemetry.signals import current_trace_id
from shortlist.v1 import report_pb2, retrieval_pb2
from shortlist.values.checkpoints import QUICK_SIZE, checkpoint, checkpointed
from shortlist.values.documents import Document
from shortlist.values.results import Context, Explanation, Report, Reranked, Retrieved
from shortlist.wire.documents import location_message, write_metadata
from shortlist.wire.ranking import reading_message


def retrieve_response(retrieved: Retrieved) -> retrieval_pb2.RetrieveResponse:
    response = retrieval_pb2.RetrieveResponse(
        context=_context(retrieved.context) if retrieved.context else None,
        expanded_query=retrieved.report.expanded_query,
        explanations=map(_explanation, checkpointed(retrieved.explanations)),
    )
    _write_report(retrieved.report, response)
    for hit in retrieved.hits:
        document = hit.document
        checkpoint(slow=len(document.text) > QUICK_SIZE)
        message = response.hits.add(
            id=document.id,
            text=document.text,
            title=document.title,
            source=document.source,
            section=document.section,
            fusion_score=hit.fusion_score,
            rerank_score=hit.rerank_score,
            location=location_message(document.location),
            position=document.position,
            collection=hit.collection,
        )
        for place in hit.recall:
            message.recall.add(channel=place.channel, rank=place.rank, score=place.score, variant=place.variant)
        for span in hit.excerpt:
            message.excerpt.add(start=span.start, end=span.end)
        for neighbor in hit.neighbors:
            message.neighbors.append(_neighbor(neighbor))
        if document.metadata:
            write_metadata(document.metadata, message.metadata)
    return response


def withhold_recall_scores(response: retrieval_pb2.RetrieveResponse) -> None:
    entries: Iterable[retrieval_pb2.Hit | retrieval_pb2.Explanation] = chain(response.hits, response.explanations)
    for entry in entries:
        entry.ClearField("fusion_score")
        for place in entry.recall:
            place.ClearField("score")


def rerank_response(reranked: Reranked, ids: Sequence[str]) -> retrieval_pb2.RerankResponse:
    response = retrieval_pb2.RerankResponse()
    _write_report(reranked.report, response)
    add = response.results.add
    for result in checkpointed(reranked.results):
        add(
            index=result.index,
            id=ids[result.index],
            rerank_score=result.rerank_score,
            rerank_logit=result.rerank_logit,
            fusion_score=result.fusion_score,
        )
    return response


def _write_report(report: Report, response: retrieval_pb2.RetrieveResponse | retrieval_pb2.RerankResponse) -> None:
    response.reranker, response.trace_id = report.reranker, current_trace_id()
    response.evidence = report_pb2.Evidence.Value(f"EVIDENCE_{report.evidence.name}")
    for degradation in report.degradations:
        reason = report_pb2.DegradationReason.Value(f"DEGRADATION_REASON_{degradation.reason.name}")
        response.degradations.add(
            stage=degradation.stage, dependency=degradation.dependency, reason=reason, detail=degradation.detail
        )
    reranking, usage, timings = response.rerank_report, response.usage, response.timings
    reranking.candidates, reranking.scored, reranking.prior = report.candidates, report.scored, report.prior
    if report.reading:
        reranking.reading = reading_message(report.reading)
        reranking.clipped_ids.extend(report.clipped_ids)
    if report.skip_reason:
        reranking.skip_reason = report_pb2.SkipReason.Value(f"SKIP_REASON_{report.skip_reason.name}")
    usage.embed_tokens, usage.rerank_tokens = report.embed_tokens, report.rerank_tokens
    usage.cached_scores = report.cached_scores
    for stage, seconds in report.seconds.items():
        duration = getattr(timings, stage)
        duration.seconds, duration.nanos = divmod(int(seconds * 1e9), 1_000_000_000)


def _neighbor(document: Document) -> retrieval_pb2.Neighbor:
    return retrieval_pb2.Neighbor(
        id=document.id,
        text=document.text,
        section=document.section,
        location=location_message(document.location),
        position=document.position or 0,
    )


def _explanation(explanation: Explanation) -> retrieval_pb2.Explanation:
    return retrieval_pb2.Explanation(
        id=explanation.id,
        recall=[retrieval_pb2.Recall(**place._asdict()) for place in explanation.recall],
        fusion_rank=explanation.fusion_rank,
        fusion_score=explanation.fusion_score,
        rerank_rank=explanation.rerank_rank,
        rerank_score=explanation.rerank_score,
        outcome=retrieval_pb2.Outcome.Value(f"OUTCOME_{explanation.outcome.name}"),
        collection=explanation.collection,
        boost=explanation.boost,
    )


def _context(context: Context) -> retrieval_pb2.Context:
    citations = (
        retrieval_pb2.Citation(
            number=citation.number,
            id=citation.document.id,
            source=citation.document.source,
            title=citation.document.title,
            section=citation.document.section,
            truncated=citation.truncated,
            location=location_message(citation.document.location),
            position=citation.document.position,
            passage_ids=citation.passage_ids,
            collection=citation.collection,
        )
        for citation in context.citations
    )
    return retrieval_pb2.Context(text=context.text, citations=citations, tokens=context.tokens)
