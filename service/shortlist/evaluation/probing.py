"""Asks the service each question in each way, and keeps what it answered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import grpc

from shortlist.client import Client
from shortlist.evaluation.metrics import CUTOFF
from shortlist.evaluation.plan import Plan
from shortlist.evaluation.questions import Question
from shortlist.v1 import document_pb2, index_pb2, ranking_pb2
from shortlist.v1 import retrieval_pb2 as pb
from shortlist.values import limits
from shortlist.values.collections import NOOP
from shortlist.values.documents import Document, Passage
from shortlist.values.requests import NO_THRESHOLD
from shortlist.values.results import Recalled


@dataclass(slots=True)
class Trial:
    """One way of asking. A degraded call is counted, and contributes nothing else."""

    name: str
    rankings: dict[str, list[str]] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    tokens: int = 0
    degraded: int = 0
    reranker: str = NOOP
    prior: float = 0
    reads_excerpts: bool = False

    def record(self, question: Question, ask: Callable[[], pb.RetrieveResponse | pb.RerankResponse]) -> Any:
        started = perf_counter()
        try:
            response = ask()
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.UNAVAILABLE:
                raise
            response = None
        if response is None or response.degradations:
            self.degraded += 1
            return None
        self.seconds.append(perf_counter() - started)
        results = response.hits if isinstance(response, pb.RetrieveResponse) else response.results
        self.rankings[question.id] = [result.id for result in results]
        self.tokens += response.usage.rerank_tokens
        if response.reranker != NOOP:
            self.reranker, self.prior = response.reranker, response.rerank_report.prior
            self.reads_excerpts = response.rerank_report.reading == ranking_pb2.READING_EXCERPT
        return response


@dataclass(frozen=True, slots=True)
class Recollection:
    """What the service had before it reranked: each channel's list, and any boosts."""

    recalled: list[Recalled[str]]
    boosts: Mapping[str, float]


class Prober:
    """Asks the service an evaluation's questions, within its scope."""

    def __init__(self, client: Client, plan: Plan) -> None:
        self._retrieval = client.retrieval
        self._index = client.index
        self._client = client
        self._scope: dict[str, Any] = {
            "collection": plan.collection,
            "tenant": plan.tenant,
            "principals": plan.principals,
        }

    def retrieve(self, question: Question, **fields: Any) -> pb.RetrieveResponse:
        request = pb.RetrieveRequest(
            query=question.text,
            top_k=CUTOFF,
            bypass_cache=True,
            min_rerank_score=NO_THRESHOLD,
            **self._scope,
            **fields,
        )
        return self._retrieval.Retrieve(request)

    def rerank(
        self, question: Question, passages: Mapping[str, str], reranker: str, *, cached: bool
    ) -> pb.RerankResponse:
        request = pb.RerankRequest(
            query=question.text,
            documents=[pb.RerankDocument(id=id_, text=text) for id_, text in passages.items()],
            reranker=reranker,
            tenant=self._scope["tenant"],
            min_rerank_score=NO_THRESHOLD,
            bypass_cache=not cached,
        )
        return self._retrieval.Rerank(request)

    def recalled(self, question: Question, channels: Sequence[str]) -> Recollection | None:
        """None when the call degraded."""
        response = self.retrieve(question, reranker=NOOP, explain=True, candidates=CUTOFF)
        places = sorted(
            (at.rank, at.channel, explanation.id, at.score)
            for explanation in response.explanations
            for at in explanation.recall
        )
        lists = {channel: [(id_, score) for _, name, id_, score in places if name == channel] for channel in channels}
        recalled = [Recalled(channel, 0, found) for channel, found in lists.items()]
        boosts = {explanation.id: explanation.boost for explanation in response.explanations}
        return None if response.degradations else Recollection(recalled, boosts if any(boosts.values()) else {})

    def documents(self) -> Iterator[document_pb2.Document]:
        return self._client.all_documents(index_pb2.ListDocumentsRequest(**self._scope))

    def passages(self, ids: Sequence[str]) -> dict[str, Passage]:
        """Of each document that exists and may be read."""
        passages = {}
        for start in range(0, len(ids), limits.PAGE):
            request = index_pb2.GetDocumentsRequest(ids=ids[start : start + limits.PAGE], **self._scope)
            for document in self._index.GetDocuments(request).documents:
                passages[document.id] = Document(
                    document.id,
                    document.text,
                    document.title,
                    section=document.section,
                    aliases=tuple(document.aliases),
                ).as_passage()
        return passages
