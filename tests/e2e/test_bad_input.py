import math

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from tests.support.server import document, ids, refusal

TEXT = {"string_value": "a"}
EXISTS = {"exists": {"field": "a"}}


def nested(depth):
    return EXISTS if depth == 1 else {"all_of": {"filters": [nested(depth - 1)]}}


@pytest.fixture(scope="module")
def name(server):
    return server.collection([document("a", "apple", {"a": 1})])


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"collection": ""}, "collection"),
        ({"query": " \n"}, "query"),
        ({"query": "字" * 8_193}, "query"),
        ({"tenant": "t" * 257}, "tenant"),
        ({"principals": ["ok", ""]}, "principals[1]"),
        ({"top_k": -1}, "top_k"),
        ({"candidates": 1_001}, "candidates"),
        ({"reranker": "http://127.0.0.1:1/rerank", "tenant": "empty"}, "reranker"),
        ({"reranker": "x" * 100_000}, "reranker"),
        ({"min_rerank_score": math.nan}, "min_rerank_score"),
        ({"query_vector": [1, 2]}, "query_vector"),
        ({"query_vector": [0] * 8}, "query_vector"),
        ({"query_vector": [math.inf] * 8}, "query_vector"),
        ({"channels": ["sparse"]}, "channels"),
        ({"fusion": {"weights": {"sparse": 1}}}, "fusion.weights"),
        ({"fusion": {"weights": {"dense": -1}}}, "fusion.weights['dense']"),
        ({"fusion": {"weights": {"dense": 0, "keyword": 0}}}, "fusion.weights"),
        ({"fusion": {"rrf": {"k": -1}}}, "fusion.rrf.k"),
        ({"context": {}}, "context.max_tokens"),
        ({"diversity": math.nan}, "diversity"),
        ({"query_variants": ["a"] * 9}, "query_variants"),
        ({"filter": nested(17)}, "filter"),
        ({"filter": {"any_of": {"filters": [EXISTS] * 1_000}}}, "filter"),
        ({"filter": {"one_of": {"field": "a", "values": [TEXT] * 10_001}}}, "filter"),
        ({"filter": {"all_of": {"filters": [{}]}}}, "filter.all_of.filters[0]"),
        ({"filter": {"equals": {"value": TEXT}}}, "filter.equals.field"),
        ({"filter": {"equals": {"field": "a"}}}, "filter.equals.value"),
        ({"filter": {"range": {"field": "a"}}}, "filter.range"),
        ({"filter": {"range": {"field": "a", "gt": TEXT, "gte": TEXT}}}, "filter.range"),
        ({"filter": {"range": {"field": "a", "gt": TEXT, "lt": {"int_value": 1}}}}, "filter.range"),
        ({"filter": {"range": {"field": "a", "gt": {"bool_value": True}}}}, "filter.range.gt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_retrieve(server, name, fields, field):
    code, named, message = refusal(server.call, "Retrieve", **{"collection": name, "query": "apple"} | fields)
    assert code == "INVALID_ARGUMENT"
    assert named == field
    assert message.startswith(field)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"query": ""}, "query"),
        ({"top_n": -1}, "top_n"),
        ({"documents": [{}] * 10_001}, "documents"),
        ({"documents": [{"text": "字" * 1_400_000}]}, "documents[0].text"),
        ({"documents": [], "reranker": "unknown"}, "reranker"),
        ({"rankings": [{"ids": ["a", "z"]}]}, "rankings[0].ids[1]"),
        ({"rankings": [{"ids": ["a"], "weight": math.inf}]}, "rankings[0].weight"),
        ({"fusion": {"min_max": {}}}, "fusion"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rerank(server, fields, field):
    request = {"query": "q", "documents": [{"id": "a", "text": "a"}]} | fields
    assert refusal(server.call, "Rerank", **request)[:2] == ("INVALID_ARGUMENT", field)


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        ({"id": ""}, "id"),
        ({"id": "b", "title": "t" * 4_097}, "title"),
        ({"id": "b", "allowed_principals": [" "]}, "allowed_principals[0]"),
        ({"id": "b", "vector": [math.nan] * 8}, "vector"),
        ({"id": "b", "metadata": {"k": {}}}, "metadata['k']"),
        ({"id": "b", "metadata": {"k": {"double_value": math.nan}}}, "metadata['k']"),
        ({"id": "b", "metadata": {"k": {"list_value": {"values": [{"list_value": {}}]}}}}, "metadata['k'][0]"),
        ({"id": "b", "metadata": {"k": {"string_value": "v" * 300_000}}}, "metadata"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_upsert_refuses_the_whole_batch(server, name, bad, field):
    assert refusal(server.upsert, name, [{"id": "a", "text": "pear"}, bad])[:2] == (
        "INVALID_ARGUMENT",
        f"documents[1].{field}",
    )
    assert [each.text for each in server.documents(name)] == ["apple"]


def test_a_first_vector_must_suit_the_embedder(server):
    name = server.collection()
    assert refusal(server.upsert, name, [document("a", vector=[1, 0])])[:2] == (
        "INVALID_ARGUMENT",
        "documents[0].vector",
    )


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"filter": {}},
        {"filter": {"all_of": {}}},
        {"filter": {"none_of": {"filters": [{"one_of": {"field": "a"}}]}}},
    ],
)
def test_a_delete_that_names_nothing_is_refused(server, name, fields):
    assert refusal(server.call, "DeleteDocuments", collection=name, **fields)[:2] == ("INVALID_ARGUMENT", "filter")
    assert len(server.documents(name)) == 1


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"name": "../outside"}, "name"),
        ({"embedder": "sentence-transformers/all-MiniLM-L6-v2"}, "embedder"),
        ({"embedder": "/tmp"}, "embedder"),
        ({"store": "postgres://127.0.0.1"}, "store"),
        ({"ranking": {"prior": -1}}, "ranking.prior"),
    ],
)
def test_callers_can_name_only_what_is_configured(server, fields, field):
    assert refusal(server.collection, **fields)[:2] == ("INVALID_ARGUMENT", field)


def test_a_name_never_becomes_a_path(server):
    server.collection([document("a", "apple")], name="..", tenant="../../tenant")
    assert ids(server.retrieve("..", "apple", tenant="../../tenant")) == ["a"]
    assert all(len(folder.name) == 32 for folder in (server.data_dir / "indexes").iterdir())


def test_an_error_carries_error_info(server):
    with pytest.raises(grpc.RpcError) as caught:
        server.retrieve("missing", "q")
    info = error_details_pb2.ErrorInfo()
    assert rpc_status.from_call(caught.value).details[0].Unpack(info)
    assert caught.value.code().name == "NOT_FOUND"
    assert info.reason == "COLLECTION_NOT_FOUND"
    assert info.domain == "shortlist"


def test_what_users_really_bring_is_within_the_limits(server, name):
    response = server.rerank("answer", [f"text {n} " * 800 for n in range(1_000)] + ["answer " * 150_000])
    assert ids(response)[0] == "1000"
    assert response.rerank_report.scored == 1_001
    assert ids(server.retrieve(name, "apple", filter=nested(16), principals=map(str, range(10_000)))) == ["a"]
