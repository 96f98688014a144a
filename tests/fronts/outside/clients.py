"""Each client is set up as docs/tools.md says."""

import cohere
import haystack
import pytest
from connectrpc.client import ConnectClientSync
from connectrpc.code import Code
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from haystack.utils import Secret
from haystack_integrations.components.rankers.huggingface_api import HuggingFaceTEIRanker
from haystack_integrations.components.rankers.jina import JinaRanker
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.postprocessor import cohere_rerank, jinaai_rerank, tei_rerank
from shared import KEY, QUERY, TEXTS, URL

from shortlist_client.v1.retrieval_pb2 import RetrieveRequest, RetrieveResponse


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_cohere(kind):
    reply = kind(KEY, base_url=URL).rerank(model="rerank-v3.5", query=QUERY, documents=TEXTS, top_n=2)
    assert len(reply.results) == 2
    assert reply.results[0].index == 1
    assert reply.results[0].relevance_score > 0.5
    with pytest.raises(cohere.UnauthorizedError, match="not valid"):
        kind("wrong", base_url=URL).rerank(model="any", query=QUERY, documents=TEXTS)


def test_langchain():
    reranker = CohereRerank(model="shortlist", client=cohere.ClientV2(KEY, base_url=URL), top_n=1)
    [best] = reranker.compress_documents([Document(text) for text in TEXTS], QUERY)
    assert best.page_content == TEXTS[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: cohere_rerank.CohereRerank(top_n=1, api_key=KEY, base_url=URL),
        lambda: jinaai_rerank.JinaRerank(top_n=1, api_key=KEY, base_url=f"{URL}/v1"),
        lambda: tei_rerank.TextEmbeddingInference(top_n=1, auth_token=KEY, base_url=URL),
    ],
)
def test_llama_index(make):
    [best] = make().postprocess_nodes([NodeWithScore(node=TextNode(text=text)) for text in TEXTS], query_str=QUERY)
    assert best.text == TEXTS[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: JinaRanker(api_key=Secret.from_token(KEY), base_url=f"{URL}/v1/rerank"),
        lambda: HuggingFaceTEIRanker(url=URL, token=Secret.from_token(KEY)),
    ],
)
def test_haystack(make):
    ranked = make().run(QUERY, [haystack.Document(content=text) for text in TEXTS])["documents"]
    assert len(ranked) == 3
    assert ranked[0].content == TEXTS[1]


@pytest.mark.parametrize("codec", [google_protobuf_json_codec, google_protobuf_binary_codec])
def test_connectrpc(codec):
    service = "shortlist.v1.RetrievalService"
    method = MethodInfo(
        name="Retrieve",
        service_name=service,
        input=RetrieveRequest,
        output=RetrieveResponse,
        idempotency_level=IdempotencyLevel.UNKNOWN,
        stream_type=StreamType.UNARY,
    )

    def ask(collection):
        request, headers = RetrieveRequest(collection=collection, query=QUERY), {"authorization": f"Bearer {KEY}"}
        with ConnectClientSync(URL, codec=codec(), timeout_ms=30_000) as client:
            return client.execute_unary(request=request, method=method, headers=headers)

    assert ask("faq").hits[0].text == TEXTS[1]
    with pytest.raises(ConnectError) as caught:
        ask("missing")
    assert caught.value.code is Code.NOT_FOUND
    assert len(caught.value.details) == 2
