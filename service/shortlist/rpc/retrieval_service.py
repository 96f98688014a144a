"""shortlist.v1.RetrievalService."""

from time import monotonic

from shortlist.pipeline.rerank import rerank_documents
from shortlist.pipeline.rerank_chain import RerankChain
from shortlist.pipeline.retrieve import Retriever
from shortlist.rpc.auth import Access
from shortlist.rpc.calls import Call, Gate, RpcContext
from shortlist.rpc.requests import read_rerank, read_retrieve
from shortlist.rpc.responses import rerank_response, retrieve_response
from shortlist.telemetry import signals
from shortlist.v1 import retrieval_pb2 as pb
from shortlist.v1 import retrieval_pb2_grpc
from shortlist.values import limits
from shortlist.values.errors import ReplyTooLargeError
from shortlist.values.results import Report

_TRACED_HITS = 10
_TRACED_CHARACTERS = 1_000
# What converting one result costs, as if it were so many bytes of text.
_RESULT_BYTES = 256


class RetrievalService(retrieval_pb2_grpc.RetrievalServiceServicer):
    def __init__(self, gate: Gate, retriever: Retriever, chain: RerankChain, *, trace_text: bool) -> None:
        self.gate = gate
        self._retriever = retriever
        self._chain = chain
        self._trace_text = trace_text

    async def Retrieve(self, request: pb.RetrieveRequest, context: RpcContext) -> pb.RetrieveResponse:
        async with self.gate.call("Retrieve", request, context, Access.READ, request.tenant) as call:
            asked = await call.convert(lambda: read_retrieve(request, call.grant.principals_for(request.principals)))
            call.span.set_attributes({signals.DATA_SOURCE: asked.collection, signals.TOP_K: asked.top_k})
            retrieved = await self._retriever.retrieve(asked, call.caller)
            texts = [hit.document.text for hit in retrieved.hits]
            self._conclude(call, retrieved.report, asked.query, texts)
            size = sum(map(len, texts)) + _RESULT_BYTES * (len(texts) + len(retrieved.explanations))
            response = await call.convert(lambda: retrieve_response(retrieved), size)
            if response.ByteSize() > limits.MESSAGE_BYTES:
                raise ReplyTooLargeError("the hits come to over 64 MiB; ask for fewer", field="top_k")
            return response

    async def Rerank(self, request: pb.RerankRequest, context: RpcContext) -> pb.RerankResponse:
        async with self.gate.call("Rerank", request, context, Access.READ, request.tenant or None) as call:
            asked = await call.convert(lambda: read_rerank(request))
            reranked = await rerank_documents(self._chain, asked, call.caller)
            self._conclude(call, reranked.report, asked.query, [asked.texts[each.index] for each in reranked.results])
            return await call.convert(
                lambda: rerank_response(reranked, asked.ids), _RESULT_BYTES * len(reranked.results)
            )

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
