"""Our own adapters, inside their frameworks."""

import pytest
from langchain_core.documents import Document
from langchain_tests import integration_tests
from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode
from shared import ADDRESS, KEY, QUERY, TEXTS

from shortlist_client import Client, langchain, llama_index

CLIENT = Client(ADDRESS, api_key=KEY)


class TestLangChainRetriever(integration_tests.RetrieversIntegrationTests):
    @property
    def retriever_constructor(self):
        return langchain.ShortlistRetriever

    @property
    def retriever_constructor_params(self):
        return {"client": CLIENT, "collection": "faq"}

    @property
    def retriever_query_example(self):
        return QUERY


async def test_a_langchain_call_takes_the_client_s_arguments_and_carries_the_evidence():
    answers = []
    retriever = langchain.ShortlistRetriever(client=CLIENT, collection="faq", on_answer=answers.append)
    [found] = await retriever.ainvoke(QUERY, min_rerank_score=0.5)
    assert found.metadata["evidence"] == "sufficient"
    assert found.metadata["degradations"] == []
    assert retriever.invoke(QUERY, min_rerank_score=0.5, where={"at": 0}) == []
    assert answers[-1].evidence == "insufficient"
    with pytest.raises(ValueError, match="principals"):
        langchain.ShortlistRetriever(client=CLIENT, collection="faq", principals=["hr"])


def test_the_langchain_compressor_returns_copies():
    documents = [Document(text, metadata={"mine": True}) for text in TEXTS]
    [best] = langchain.ShortlistRerank(client=CLIENT, top_n=1).compress_documents(documents, QUERY)
    assert best.page_content == TEXTS[1]
    assert best.metadata["relevance_score"] > 0.5
    assert best.metadata["mine"]
    assert documents[1].metadata == {"mine": True}


async def test_llama_index_nodes_carry_the_evidence_and_no_model_is_shown_it():
    retriever = llama_index.ShortlistRetriever(CLIENT, "faq", options={"min_rerank_score": 0.5})
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in TEXTS]
    reranker = llama_index.ShortlistRerank(client=CLIENT, options={"min_rerank_score": 0.5})
    for [best] in (await retriever.aretrieve(QUERY), reranker.postprocess_nodes(nodes, query_str=QUERY)):
        assert best.text == TEXTS[1]
        assert best.score > 0.5
        assert best.metadata["evidence"] == "sufficient"
        assert "evidence" not in best.node.get_content(MetadataMode.LLM)
    assert nodes[1].metadata == {}
