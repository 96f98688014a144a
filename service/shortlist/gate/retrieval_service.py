"""shortlist.v1.RetrievalService."""

from time import monotonic

from shortlist.gate.auth import Access
from shortlist.gate.calls import Call, Method
from shortlist.pipeline.rerank import rerank_documents
from shortlist.pipeline.rerank_chain import RerankChain
from shortlist.pipeline.retrieve import Retriever
from shortlist.resilience.work import compute
from shortlist.telemetry import signals
from shortlist.v1 import retrieval_pb2 as pb
from shortlist.values.results import Report
from shortlist.wire.requests import read_rerank, read_retrieve
from shortlist.wire.responses import rerank_response, retrieve_response, withhold_recall_scores

_TRACED_HITS = 10
_TRACED_CHARACTERS = 1_000


class RetrievalService:
    """`Retrieve` and `Rerank`, from their messages to the pipeline and back."""

    descriptor = pb.DESCRIPTOR.services_by_name["RetrievalService"]

    def __init__(self, retriever: Retriever, chain: RerankChain, *, trace_text: bool) -> None:
        self._retriever = retriever
        self._chain = chain
        self._trace_text = trace_text

    def methods(self) -> dict[str, Method]:
        return {
            "Retrieve": Method(self._retrieve, Access.READ),
            "Rerank": Method(self._rerank, Access.READ, needs_tenant=False),
        }

    async def _retrieve(self, request: pb.RetrieveRequest, call: Call) -> pb.RetrieveResponse:
        asked = await compute(lambda: read_retrieve(request, call.grant.principals_for(request.principals)))
        call.span.set_attributes({signals.DATA_SOURCE: ",".join(asked.collections), signals.TOP_K: asked.top_k})
        retrieved = await self._retriever.retrieve(asked, call.caller)
        self._conclude(call, retrieved.report, asked.query, [hit.document.text for hit in retrieved.hits])
        response = await compute(retrieve_response, retrieved)
        if retrieved.has_shared_scores and call.grant.principals is not None:
            await compute(withhold_recall_scores, response)
        return response

    async def _rerank(self, request: pb.RerankRequest, call: Call) -> pb.RerankResponse:
        asked = await compute(read_rerank, request)
        reranked = await rerank_documents(self._chain, asked, call.caller)
        self._conclude(call, reranked.report, asked.query, [asked.texts[result.index] for result in reranked.results])
        return await compute(rerank_response, reranked, asked.ids)

    def _conclude(self, call: Call, report: Report, query: str, texts: list[str]) -> None:
        report.seconds["total"] = monotonic() - call.started
        call.degraded = bool(report.degradations)
        call.span.set_attributes(
            {
                signals.OPENINFERENCE_KIND: "CHAIN",
                signals.RERANKER: report.reranker,
                signals.CANDIDATES: report.candidates,
                signals.SCORED: report.scored,
            }
        )
        if self._trace_text:
            call.span.set_attribute(signals.QUERY_TEXT, query)
            for at, text in enumerate(texts[:_TRACED_HITS]):
                call.span.set_attribute(signals.RETRIEVED_TEXT.format(at), text[:_TRACED_CHARACTERS])
