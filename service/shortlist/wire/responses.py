"""Writes Retrieve and Rerank responses. An enum's protobuf name is its Python name behind a prefix."""

from collections.abc import Sequence
from typing import Any

from shortlist.telemetry.signals import current_trace_id
from shortlist.v1 import retrieval_pb2
from shortlist.values import limits
from shortlist.values.documents import Document
from shortlist.values.errors import ReplyTooLargeError
from shortlist.values.results import Context, Explanation, Recall, Report, Reranked, Retrieved
from shortlist.values.steps import Steps
from shortlist.wire.documents import location_message, write_metadata_in_steps
from shortlist.wire.ranking import reading_message

# Room in a reply for all that is not a hit, an explanation or the context.
_REPORT_BYTES = 64 * 1024


def retrieve_response(retrieved: Retrieved) -> Steps[retrieval_pb2.RetrieveResponse]:
    response = retrieval_pb2.RetrieveResponse(
        context=_context(retrieved.context, retrieved.collection) if retrieved.context else None,
        expanded_query=retrieved.report.expanded_query,
        **_report_fields(retrieved.report),
    )
    for explanation in retrieved.explanations:
        response.explanations.append(_explanation(explanation, retrieved.collection))
        yield None
    size = response.ByteSize() if retrieved.context or retrieved.explanations else 0
    for hit in retrieved.hits:
        document = hit.document
        message = response.hits.add(
            id=document.id,
            text=document.text,
            title=document.title,
            source=document.source,
            section=document.section,
            recall=_recall(hit.recall),
            fusion_score=hit.fusion_score,
            rerank_score=hit.rerank_score,
            excerpt=[span._asdict() for span in hit.excerpt],
            location=location_message(document.location),
            position=document.position,
            neighbors=map(_neighbor, hit.neighbors),
            collection=hit.collection or retrieved.collection,
        )
        yield from write_metadata_in_steps(document.metadata, message.metadata)
        size += message.ByteSize()
        if size > limits.MESSAGE_BYTES - _REPORT_BYTES:
            raise ReplyTooLargeError("the hits come to over 64 MiB; ask for fewer", field="top_k")
        yield None
    return response


def rerank_response(reranked: Reranked, ids: Sequence[str]) -> Steps[retrieval_pb2.RerankResponse]:
    response = retrieval_pb2.RerankResponse(**_report_fields(reranked.report))
    add = response.results.add
    for result in reranked.results:
        add(
            index=result.index,
            id=ids[result.index],
            rerank_score=result.rerank_score,
            rerank_logit=result.rerank_logit,
            fusion_score=result.fusion_score,
        )
        yield None
    return response


def _report_fields(report: Report) -> dict[str, Any]:
    return {
        "reranker": report.reranker,
        "degradations": [
            {
                "stage": degradation.stage,
                "dependency": degradation.dependency,
                "reason": f"DEGRADATION_REASON_{degradation.reason.name}",
                "detail": degradation.detail,
            }
            for degradation in report.degradations
        ],
        "evidence": f"EVIDENCE_{report.evidence.name}",
        "rerank_report": {
            "candidates": report.candidates,
            "scored": report.scored,
            "prior": report.prior,
            "clipped_ids": report.clipped_ids,
            "reading": reading_message(report.reading),
            "skip_reason": f"SKIP_REASON_{report.skip_reason.name}" if report.skip_reason else None,
        },
        "timings": {
            stage: {"seconds": int(seconds), "nanos": int(seconds % 1 * 1e9)}
            for stage, seconds in report.seconds.items()
        },
        "usage": {
            "embed_tokens": report.embed_tokens,
            "rerank_tokens": report.rerank_tokens,
            "cached_scores": report.cached_scores,
        },
        "trace_id": current_trace_id(),
    }


def _neighbor(document: Document) -> retrieval_pb2.Neighbor:
    return retrieval_pb2.Neighbor(
        id=document.id,
        text=document.text,
        section=document.section,
        location=location_message(document.location),
        position=document.position or 0,
    )


def _recall(places: Sequence[Recall]) -> list[retrieval_pb2.Recall]:
    return [retrieval_pb2.Recall(channel=at.channel, rank=at.rank, score=at.score, variant=at.variant) for at in places]


def _explanation(explanation: Explanation, collection: str) -> retrieval_pb2.Explanation:
    return retrieval_pb2.Explanation(
        id=explanation.id,
        recall=_recall(explanation.recall),
        fusion_rank=explanation.fusion_rank,
        fusion_score=explanation.fusion_score,
        rerank_rank=explanation.rerank_rank,
        rerank_score=explanation.rerank_score,
        outcome=retrieval_pb2.Outcome.Value(f"OUTCOME_{explanation.outcome.name}"),
        collection=explanation.collection or collection,
        boost=explanation.boost,
    )


def _context(context: Context, collection: str) -> retrieval_pb2.Context:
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
            collection=citation.collection or collection,
        )
        for citation in context.citations
    )
    return retrieval_pb2.Context(text=context.text, citations=citations, tokens=context.tokens)
