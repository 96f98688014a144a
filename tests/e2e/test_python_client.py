import grpc
import pytest

from shortlist.wire.encoding import parsed_size
from shortlist_client import AsyncClient, Client, Document, ShortlistError, any_of, exists, in_range, none_of, one_of
from shortlist_client.splitting import parts_of
from shortlist_client.v1.index_pb2 import UpsertDocumentsRequest
from tests.support import provider as mock
from tests.support.server import document

METADATA = {"year": 2**63 - 1, "share": 0.0, "open": False, "tags": ["报销", 1], "none": [], "empty": ""}


def test_documents_and_metadata_are_plain_python(server):
    secret = Document("a", "apple", metadata=METADATA, allowed_principals=("hr",))
    with Client(server.address) as client:
        client.create_collection("python-client")
        assert client.upsert("python-client", [secret, Document("b", "apple pie", metadata={"year": 2020})]) == 2
        assert client.get_documents("python-client", ["a"], principals="hr") == [secret]
        for where, expected in (
            ({"open": False, "tags": ["x", "报销"]}, ["a"]),
            (one_of("tags", "报销"), ["a"]),
            (in_range("year", gte=0, lt=2021), ["b"]),
            (any_of(none_of(exists("open")), {"year": 1}), ["b"]),
        ):
            assert [
                hit.id for hit in client.retrieve("python-client", "apple", principals=["hr"], where=where).hits
            ] == expected
        answer = client.retrieve("python-client", "pie", context_tokens=50, min_rerank_score=0.5)
        assert answer.context == "[1]\n> apple pie"
        assert answer.evidence == "sufficient"
        assert answer.hits[0].metadata == {"year": 2020}
        with pytest.raises(TypeError, match="in_range"):
            client.retrieve("python-client", "pie", where={"year": {"gte": 2020}})
        with pytest.raises(ShortlistError) as caught:
            client.delete_documents("python-client", where={})
        assert caught.value.code == grpc.StatusCode.INVALID_ARGUMENT
        assert caught.value.field == "filter"
        assert client.delete_documents("python-client", where={"year": 2020}) == 1
        client.delete_collection("python-client")


async def test_the_async_client_makes_the_same_calls(server):
    async with AsyncClient(server.address) as client:
        reranked = await client.rerank("tea", ["milk", "tea", " "], timeout=5)
        assert [(each.index, each.rerank_score) for each in reranked.results] == [(1, 1), (0, 0), (2, None)]
        fused = await client.rerank("q", {"a": "x", "b": "y"}, rankings={"mine": ["b", "a"]}, reranker="noop")
        assert [(each.id, each.fusion_score) for each in fused.results] == [("b", 1 / 61), ("a", 1 / 62)]
        with pytest.raises(ShortlistError) as caught:
            await client.retrieve("missing", "q")
        assert caught.value.reason == "COLLECTION_NOT_FOUND"
        assert caught.value.field == "collection"


def test_a_query_without_a_timeout_gets_the_client_s(server, provider, reranker):
    provider.behaviour[reranker] = mock.slow(1)
    with Client(server.address, timeout=0.3) as client:
        assert client.rerank("q", ["a"], reranker=reranker).reranker == "noop"
        assert client.rerank("q", ["a"], reranker=reranker, timeout=5).reranker == reranker


def test_a_large_write_is_split_and_an_error_names_the_document_as_it_was_given(server):
    documents = [Document(str(n), " " * 3_000_000) for n in range(7)]
    name = server.collection(embedder="none")
    with Client(server.address) as client:
        assert client.upsert(name, documents) == 7
        with pytest.raises(ShortlistError, match="the first 5 documents were written") as caught:
            client.upsert(name, [*documents, Document("", "no id")])
    assert caught.value.field == "documents[7].id"


def test_a_write_of_very_many_small_fields_is_split_to_fit_the_server_s_memory():
    fields = {f"k{n}": {"int_value": n} for n in range(55)}
    request = UpsertDocumentsRequest(documents=[{"id": str(n), "metadata": fields} for n in range(10_000)])
    sizes = [parsed_size(part.SerializeToString()) for _, part in parts_of(request)]
    assert max(sizes) < 320 * 2**20 < sum(sizes)


def test_a_document_that_is_read_and_written_back_is_unchanged(server):
    place = {"source": "a.pdf", "origin": "/drive/a.pdf", "position": 0, "location": {"page": 2}}
    name = server.collection([document("a", "apple", {"n": [1]}, title="A", aliases=["x"], **place)], embedder="none")
    before = server.documents(name)
    with Client(server.address) as client:
        client.upsert(name, client.get_documents(name, ["a"]))
    assert server.documents(name) == before
