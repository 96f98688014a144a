"""A LangChain retriever and compressor. Install `shortlist-client[langchain]`.

Each document's metadata has `relevance_score`, `evidence`, `degradations` and `reranker`. An answer with no documents
has those too, and `on_answer` is where to see them. `options` are further arguments of the client's call.
"""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.callbacks import CallbackManagerForRetrieverRun, Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables.config import run_in_executor
from pydantic import ConfigDict, Field

from shortlist_client.client import Client
from shortlist_client.frameworks import account_of, labels_of
from shortlist_client.values import Reranked, Retrieved


class ShortlistRetriever(BaseRetriever):
    """`invoke` takes `k` and any argument of `Client.retrieve`, such as `principals`."""

    # A misspelt `principals` or `where` must not pass unnoticed.
    model_config = ConfigDict(extra="forbid")

    client: Client
    collection: str
    k: int = 5
    options: dict[str, Any] = Field(default_factory=dict)
    on_answer: Callable[[Retrieved], None] | None = None

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, k: int | None = None, **options: Any
    ) -> list[Document]:
        # LangChain passes this on, though it is its own.
        options.pop("verbose", None)
        arguments: dict[str, Any] = {"top_k": self.k} | self.options | options | ({"top_k": k} if k else {})
        answer = self.client.retrieve(self.collection, query, **arguments)
        if self.on_answer:
            self.on_answer(answer)
        account = account_of(answer)
        return [
            Document(hit.text, id=hit.id, metadata=labels_of(hit) | account | {"relevance_score": hit.rerank_score})
            for hit in answer.hits
        ]

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any, **options: Any) -> list[Document]:
        return await run_in_executor(
            None, self._get_relevant_documents, query, run_manager=run_manager.get_sync(), **options
        )


class ShortlistRerank(BaseDocumentCompressor):
    """Returns copies of the best `top_n` documents, or of all of them for 0."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    client: Client
    top_n: int = 5
    options: dict[str, Any] = Field(default_factory=dict)
    on_answer: Callable[[Reranked], None] | None = None

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> Sequence[Document]:
        texts = [document.page_content for document in documents]
        answer = self.client.rerank(query, texts, top_n=self.top_n, **self.options)
        if self.on_answer:
            self.on_answer(answer)
        account = account_of(answer)
        return [
            _with_metadata(documents[result.index], account | {"relevance_score": result.rerank_score})
            for result in answer.results
        ]


def _with_metadata(document: Document, more: dict[str, Any]) -> Document:
    return document.model_copy(update={"metadata": document.metadata | more})
