"""A LlamaIndex retriever and postprocessor. Install `shortlist-client[llama-index]`.

Each node's metadata has `evidence`, `degradations` and `reranker`, which no model is shown. An answer with no nodes has
those too, and `on_answer` is where to see them. `options` are further arguments of the client's call.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, QueryBundle, TextNode
from pydantic import ConfigDict, Field

from shortlist_client.client import Client
from shortlist_client.frameworks import account_of, labels_of
from shortlist_client.values import Reranked, Retrieved


class ShortlistRetriever(BaseRetriever):
    def __init__(
        self,
        client: Client,
        collection: str,
        *,
        top_k: int = 5,
        options: dict[str, Any] | None = None,
        on_answer: Callable[[Retrieved], None] | None = None,
    ) -> None:
        super().__init__()
        self._client = client
        self._collection = collection
        self._options = {"top_k": top_k, **(options or {})}
        self._on_answer = on_answer

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        answer = self._client.retrieve(self._collection, query_bundle.query_str, **self._options)
        if self._on_answer:
            self._on_answer(answer)
        return [
            _scored(TextNode(id_=hit.id, text=hit.text, metadata=labels_of(hit)), hit.rerank_score, answer)
            for hit in answer.hits
        ]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


class ShortlistRerank(BaseNodePostprocessor):
    """Returns copies of the best `top_n` nodes, or of all of them for 0."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    client: Client = Field(exclude=True)
    top_n: int = 5
    options: dict[str, Any] = Field(default_factory=dict)
    on_answer: Callable[[Reranked], None] | None = Field(default=None, exclude=True)

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise ValueError("reranking needs the query")
        texts = [node.node.get_content(MetadataMode.EMBED) for node in nodes]
        answer = self.client.rerank(query_bundle.query_str, texts, top_n=self.top_n, **self.options)
        if self.on_answer:
            self.on_answer(answer)
        return [_scored(nodes[result.index].node, result.rerank_score, answer) for result in answer.results]


def _scored(node: BaseNode, score: float | None, answer: Retrieved | Reranked) -> NodeWithScore:
    account = account_of(answer)
    unshown = {
        name: list(dict.fromkeys([*getattr(node, name), *account]))
        for name in ("excluded_llm_metadata_keys", "excluded_embed_metadata_keys")
    }
    return NodeWithScore(node=node.model_copy(update={"metadata": node.metadata | account, **unshown}), score=score)
