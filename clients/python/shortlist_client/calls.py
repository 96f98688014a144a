"""Each call's request, and how to read its reply. The sync and the async client both send these."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, BinaryIO

from google.protobuf.message import Message

from shortlist_client.filters import Filter, to_filter
from shortlist_client.v1 import document_pb2, index_pb2, ranking_pb2, report_pb2, retrieval_pb2
from shortlist_client.values import (
    Degradation,
    Document,
    Hit,
    Location,
    Neighbor,
    Reading,
    Reranked,
    RerankResult,
    Retrieved,
    from_values,
    to_value,
)


@dataclass(frozen=True, slots=True)
class Call[T]:
    request: Message
    read: Callable[[Any], T]
    timeout: float | None
    traceparent: str | None = None
    content: BinaryIO | None = None


def retrieve(
    collection: str | Sequence[str],
    query: str,
    *,
    tenant: str = "",
    principals: Sequence[str] = (),
    where: Filter | None = None,
    top_k: int = 0,
    candidates: int = 0,
    reranker: str = "",
    min_rerank_score: float | None = None,
    checked_only: bool = False,
    instruction: str = "",
    reading: Reading | None = None,
    prior: float | None = None,
    query_vector: Iterable[float] | None = None,
    vector_space: str = "",
    query_variants: Sequence[str] = (),
    channels: Sequence[str] = (),
    fusion: ranking_pb2.Fusion | None = None,
    max_hits_per_source: int = 0,
    diversity: float = 0,
    context_tokens: int | None = None,
    excerpt_offsets: bool = False,
    neighbors: int | None = None,
    boosts: ranking_pb2.Boosts | Mapping[str, Any] | None = None,
    explain: bool = False,
    explain_ids: Sequence[str] = (),
    timeout: float | None = None,
    traceparent: str | None = None,
) -> Call[Retrieved]:
    """The best passages that can be found within `timeout` seconds, in one collection or several."""
    request = retrieval_pb2.RetrieveRequest(
        collection=collection if isinstance(collection, str) else "",
        collections=() if isinstance(collection, str) else collection,
        query=query,
        tenant=tenant,
        principals=several(principals),
        filter=None if where is None else to_filter(where),
        top_k=top_k,
        candidates=candidates,
        reranker=reranker,
        min_rerank_score=min_rerank_score,
        checked_only=checked_only,
        instruction=instruction,
        reading=_reading(reading),
        prior=prior,
        query_vector=query_vector,
        vector_space=vector_space,
        query_variants=several(query_variants),
        channels=several(channels),
        fusion=fusion,
        max_hits_per_source=max_hits_per_source,
        diversity=diversity,
        context=retrieval_pb2.ContextOptions(max_tokens=context_tokens) if context_tokens else None,
        excerpt_offsets=excerpt_offsets,
        neighbors=neighbors,
        boosts=ranking_pb2.Boosts(**boosts) if isinstance(boosts, Mapping) else boosts,
        explain=explain,
        explain_ids=several(explain_ids),
    )
    return Call(request, _retrieved, timeout, traceparent)


def rerank(
    query: str,
    documents: Sequence[str] | Mapping[str, str],
    *,
    top_n: int = 0,
    reranker: str = "",
    min_rerank_score: float | None = None,
    checked_only: bool = False,
    instruction: str = "",
    reading: Reading | None = None,
    rankings: Mapping[str, Sequence[str]] | None = None,
    fusion: ranking_pb2.Fusion | None = None,
    tenant: str = "",
    timeout: float | None = None,
    traceparent: str | None = None,
) -> Call[Reranked]:
    """Orders texts, given as a list or by id. `rankings` maps a name to ids, best first."""
    texts = documents.items() if isinstance(documents, Mapping) else (("", text) for text in several(documents))
    request = retrieval_pb2.RerankRequest(
        query=query,
        documents=(retrieval_pb2.RerankDocument(id=id_, text=text) for id_, text in texts),
        top_n=top_n,
        reranker=reranker,
        min_rerank_score=min_rerank_score,
        checked_only=checked_only,
        instruction=instruction,
        reading=_reading(reading),
        rankings=(retrieval_pb2.Ranking(name=name, ids=several(ids)) for name, ids in (rankings or {}).items()),
        fusion=fusion,
        tenant=tenant,
    )
    return Call(request, _reranked, timeout, traceparent)


def create_collection(
    name: str, *, language: str = "", embedder: str = "", store: str = "", timeout: float | None = None
) -> Call[index_pb2.Collection]:
    request = index_pb2.CreateCollectionRequest(name=name, language=language, embedder=embedder, store=store)
    return Call(request, lambda reply: reply.collection, timeout)


def list_collections(*, timeout: float | None = None) -> Call[list[index_pb2.Collection]]:
    return Call(index_pb2.ListCollectionsRequest(), lambda reply: list(reply.collections), timeout)


def get_collection(name: str, *, timeout: float | None = None) -> Call[index_pb2.Collection]:
    return Call(index_pb2.GetCollectionRequest(name=name), lambda reply: reply.collection, timeout)


def update_collection(
    name: str, ranking: ranking_pb2.RankingSettings | Mapping[str, Any], *, timeout: float | None = None
) -> Call[index_pb2.Collection]:
    """Replaces its ranking settings whole."""
    settings = ranking_pb2.RankingSettings(**ranking) if isinstance(ranking, Mapping) else ranking
    return Call(index_pb2.UpdateCollectionRequest(name=name, ranking=settings), lambda reply: reply.collection, timeout)


def reindex_collection(
    name: str, *, embedder: str = "", store: str = "", language: str | None = None, timeout: float | None = None
) -> Call[index_pb2.Collection]:
    """Returns at once. It is done when `get_collection` no longer has a `reindex`."""
    request = index_pb2.ReindexCollectionRequest(name=name, embedder=embedder, store=store, language=language)
    return Call(request, lambda reply: reply.collection, timeout)


def cancel_reindex(name: str, *, timeout: float | None = None) -> Call[None]:
    return Call(index_pb2.CancelReindexRequest(name=name), lambda _: None, timeout)


def server_version(*, timeout: float | None = None) -> Call[str]:
    return Call(index_pb2.GetVersionRequest(), lambda reply: reply.version, timeout)


def delete_collection(name: str, *, timeout: float | None = None) -> Call[None]:
    return Call(index_pb2.DeleteCollectionRequest(name=name), lambda _: None, timeout)


def upsert(
    collection: str,
    documents: Iterable[Document],
    *,
    tenant: str = "",
    vector_space: str = "",
    timeout: float | None = None,
) -> Call[int]:
    """Returns how many were written. More than fit in one message are sent in several, each within `timeout`."""
    messages = (
        document_pb2.Document(
            id=document.id,
            text=document.text,
            title=document.title,
            source=document.source,
            section=document.section,
            metadata={key: to_value(value) for key, value in document.metadata.items()},
            allowed_principals=several(document.allowed_principals),
            vector=document.vector,
            aliases=several(document.aliases),
            location=document_pb2.Location(**asdict(document.location)),
            position=document.position,
            origin=document.origin,
        )
        for document in documents
    )
    request = index_pb2.UpsertDocumentsRequest(
        collection=collection, tenant=tenant, documents=messages, vector_space=vector_space
    )
    return Call(request, lambda reply: reply.upserted, timeout)


def get_documents(
    collection: str,
    ids: Sequence[str],
    *,
    tenant: str = "",
    principals: Sequence[str] = (),
    timeout: float | None = None,
) -> Call[list[Document]]:
    request = index_pb2.GetDocumentsRequest(
        collection=collection, tenant=tenant, principals=several(principals), ids=several(ids)
    )
    return Call(request, lambda reply: list(map(_document, reply.documents)), timeout)


def delete_documents(
    collection: str,
    ids: Sequence[str] = (),
    *,
    where: Filter | None = None,
    tenant: str = "",
    timeout: float | None = None,
) -> Call[int]:
    """By ids or by a filter. Returns how many were deleted."""
    condition = None if where is None else to_filter(where)
    request = index_pb2.DeleteDocumentsRequest(collection=collection, tenant=tenant, ids=several(ids), filter=condition)
    return Call(request, lambda reply: reply.deleted, timeout)


def several(names: Sequence[str]) -> Sequence[str]:
    """A lone string would otherwise be taken for a list of its letters."""
    return [names] if isinstance(names, str) else names


def _reading(reading: Reading | None) -> ranking_pb2.Reading.ValueType:
    return ranking_pb2.Reading.Value(f"READING_{(reading or 'unspecified').upper()}")


def _optional(message: Message, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def _account(reply: retrieval_pb2.RetrieveResponse | retrieval_pb2.RerankResponse) -> dict[str, Any]:
    # A newer server may give a reason, or evidence, that this client has no name for.
    reasons = {
        number: name.removeprefix("DEGRADATION_REASON_").lower()
        for name, number in report_pb2.DegradationReason.items()
    }
    evidence = {number: name.removeprefix("EVIDENCE_").lower() for name, number in report_pb2.Evidence.items()}
    return {
        "reranker": reply.reranker,
        "degradations": [
            Degradation(
                degradation.stage,
                degradation.dependency,
                reasons.get(degradation.reason, "unspecified"),
                degradation.detail,
            )
            for degradation in reply.degradations
        ],
        "evidence": evidence.get(reply.evidence, "unchecked"),
        "trace_id": reply.trace_id,
        "raw": reply,
    }


def _retrieved(reply: retrieval_pb2.RetrieveResponse) -> Retrieved:
    hits = [
        Hit(
            hit.id,
            hit.text,
            hit.title,
            hit.source,
            hit.section,
            from_values(hit.metadata),
            hit.fusion_score,
            _optional(hit, "rerank_score"),
            [(span.start, span.end) for span in hit.excerpt],
            _location(hit.location),
            _optional(hit, "position"),
            [
                Neighbor(near.id, near.text, near.section, _location(near.location), near.position)
                for near in hit.neighbors
            ],
            hit.collection,
        )
        for hit in reply.hits
    ]
    return Retrieved(hits=hits, context=reply.context.text, expanded_query=reply.expanded_query, **_account(reply))


def _reranked(reply: retrieval_pb2.RerankResponse) -> Reranked:
    results = [
        RerankResult(result.index, result.id, _optional(result, "rerank_score"), _optional(result, "fusion_score"))
        for result in reply.results
    ]
    return Reranked(results=results, **_account(reply))


def _location(message: document_pb2.Location) -> Location:
    return Location(message.page, message.line, message.anchor)


def _document(message: document_pb2.Document) -> Document:
    return Document(
        message.id,
        message.text,
        message.title,
        message.source,
        message.section,
        from_values(message.metadata),
        tuple(message.allowed_principals),
        aliases=tuple(message.aliases),
        location=_location(message.location),
        position=_optional(message, "position"),
        origin=message.origin,
    )
