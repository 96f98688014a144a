"""The HTTP front, by its wire formats. tests/fronts has the real clients."""

import gzip
import socket
import ssl
from itertools import pairwise

import httpx
import pytest
import trustme

from shortlist.v1 import index_pb2, retrieval_pb2
from tests.support import provider as mock
from tests.support.http import WITH_HTTP
from tests.support.server import document, run_cli, wait_until

RETRIEVE = "/shortlist.v1.RetrievalService/Retrieve"
TEXTS = ["delivery", "", "refund rules", "refund", "refund"]
KEYS = {"acme": "a-key-for-acme-only", "several": "a-key-for-two-tenants", "admin": "a-key-for-everything"}


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        yield client


def connected(server):
    host, port = server.url.removeprefix("http://").split(":")
    return socket.create_connection((host, int(port)), timeout=10)


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_every_document_comes_back_best_first_with_a_falling_score(http, path):
    body = {
        "query": f"refund rules {path[1:3]}",
        "documents": TEXTS,
        "model": "rerank-v3.5",
        "top_n": None,
        "unknown": 1,
    }
    reply = http.post(path, json=body | {"return_documents": "true"}, headers={"Authorization": "dummy"}).json()
    results = reply["results"]
    assert [result["index"] for result in results] == [2, 3, 4, 0, 1]
    assert [result["document"]["text"] for result in results] == [TEXTS[result["index"]] for result in results]
    assert all(1 >= a["relevance_score"] >= b["relevance_score"] > 0 for a, b in pairwise(results))
    assert results[-1]["relevance_score"] < results[-2]["relevance_score"]
    assert reply["model"] == "cohere"
    assert reply["meta"]["billed_units"] == {"search_units": 1}
    assert reply["usage"]["total_tokens"] == 7


def test_objects_top_n_and_a_limit_on_tokens(http, provider, reranker):
    documents = [{"title": "Tea", "body": "word " * 50, "other": "x"}, {"title": "Coffee"}]
    body = {"query": "tea", "documents": documents, "rank_fields": ["title", "body"], "model": reranker}
    assert len(http.post("/rerank", json=body | {"top_n": 1, "max_tokens_per_doc": 4}).json()["results"]) == 1
    assert provider.calls[reranker][-1]["documents"] == ["Tea\nword word wo", "Coffee"]


def test_tei_s_dialect(http):
    body = {"query": "refund rules", "texts": ["refund", "refund rules"], "return_text": True}
    assert http.post("/rerank", json=body).json()[1] == {"index": 0, "score": 0.5, "text": "refund"}
    assert http.post("/rerank", json=body | {"raw_scores": True}).json()[1]["score"] == 0
    assert http.get("/info").json()["model_type"] == {"reranker": {}}
    assert {"tei", "noop"} <= {model["id"] for model in http.get("/v1/models").json()["data"]}


def test_scores_on_a_raw_scale_are_brought_within_0_to_1(http, provider, monkeypatch):
    monkeypatch.setitem(provider.behaviour, "raw", mock.scoring(-3.0, 40.0))
    results = http.post("/rerank", json={"query": "raw", "documents": ["a", "b"], "model": "raw"}).json()["results"]
    assert [(result["index"], round(result["relevance_score"], 2)) for result in results] == [(1, 1), (0, 0.05)]


def test_in_an_outage_the_order_is_kept_in_time_and_the_reply_says_so(http, provider, reranker):
    provider.behaviour[reranker] = mock.hang
    body = {"query": "q", "documents": list("abc"), "model": reranker}
    reply = http.post("/rerank", json=body, headers={"Connect-Timeout-Ms": "400"}, timeout=1.2)
    assert [(it["index"], it["relevance_score"]) for it in reply.json()["results"]] == [
        (0, 0.375),
        (1, 0.25),
        (2, 0.125),
    ]
    assert "3 of 3 documents were not scored" in reply.json()["meta"]["warnings"][-1]
    assert reply.headers["Shortlist-Scored"] == "0/3"
    assert reply.headers["Shortlist-Degraded"] in ("timeout", "deadline")


def test_no_threshold_or_cached_score_bends_a_fallback(start_server, provider):
    rerankers = {"first": provider.settings("http-first"), "spare": provider.settings("http-spare", min_score=0.6)}
    config = {
        "server": WITH_HTTP | {"http_outage": "error"},
        "rerank": {"chain": list(rerankers)},
        "rerankers": rerankers,
    }
    running, documents = start_server(config), ["canteen", "refund", "refund rules"]

    def post(documents):
        return httpx.post(
            f"{running.url}/rerank", json={"query": "refund rules", "documents": documents}, trust_env=False
        )

    provider.behaviour["http-first"] = mock.reset
    results = post(documents).json()["results"]
    assert [(it["index"], round(it["relevance_score"], 3)) for it in results] == [(2, 1), (1, 0.5), (0, 0)]
    provider.behaviour["http-spare"] = mock.reset
    assert post(["new", "canteen"]).status_code == 503


def test_null_documents_lists_of_tags_and_any_top_n(http):
    documents = [None, {"text": "body", "tags": ["tea", 2]}]
    body = {
        "query": "tea",
        "documents": documents,
        "rank_fields": ["tags", "text"],
        "top_n": 2**63,
        "return_documents": True,
    }
    results = http.post("/rerank", json=body).json()["results"]
    assert [(it["document"]["text"], it["relevance_score"] == 1) for it in results] == [("body", True), ("", False)]


def test_a_caller_who_hangs_up_stops_the_work(http, provider, reranker):
    provider.behaviour[reranker] = mock.hang
    wait_until(lambda: not provider.in_progress)
    with pytest.raises(httpx.ReadTimeout):
        http.post("/rerank", json={"query": "q", "documents": ["a"], "model": reranker}, timeout=0.2)
    assert provider.calls[reranker]
    # Its own timeout is 1.5 s.
    wait_until(lambda: not provider.in_progress, 0.8)


def test_a_call_continues_the_caller_s_trace(http):
    headers = {"Traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    assert http.post("/rerank", json={"query": "q", "documents": []}, headers=headers).json()["id"] == "ab" * 16


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/rerank", b"{", "not valid JSON"),
        ("/rerank", b'{"query": "q"}', "documents"),
        ("/rerank", b'{"documents": ["a"]}', "query"),
        ("/rerank", b'{"query": "q", "documents": [{"secret": "a"}]}', "documents[0]"),
        ("/rerank", b'{"query": "q", "documents": [], "top_n": "2"}', "top_n"),
        ("/rerank", b'{"query": "\\ud800", "documents": []}', "not valid JSON"),
        ("/rerank", b'{"query": "q", "documents": [], "rank_fields": [["secret"]]}', "rank_fields"),
        (
            "/retrieval",
            b'{"metadata_condition": {"conditions": [{"name": "a", "comparison_operator": "after", "value": 1e18}]}}',
            "conditions[0]",
        ),
        (RETRIEVE, b'{"collection": "c", "query": "q", "filtr": {}}', "'filtr'"),
        (RETRIEVE, b'{"filter": {"equals": {"value": {"intValue": "secret"}}}}', "intValue"),
        (RETRIEVE, b'{"query": ["secret"]}', "query"),
    ],
)
def test_bad_input_is_named_and_never_quoted(http, path, body, named):
    reply = http.post(path, content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code == 400
    assert named in reply.text
    assert "secret" not in reply.text


def test_every_unary_call_is_there_in_json_and_protobuf(http, server):
    services = [*retrieval_pb2.DESCRIPTOR.services_by_name.values(), *index_pb2.DESCRIPTOR.services_by_name.values()]
    for method in (method for service in services for method in service.methods):
        status = http.post(f"/{method.containing_service.full_name}/{method.name}", json={}).status_code
        assert status in ((404,) if method.server_streaming else (200, 400)), method.name
    name = server.collection([document("a", "tea", {"n": 2**63 - 1})])
    [hit] = http.post(RETRIEVE, json={"collection": name, "query": "tea", "top_k": 1}).json()["hits"]
    assert hit["metadata"]["n"] == {"intValue": str(2**63 - 1)}
    encoded = gzip.compress(retrieval_pb2.RetrieveRequest(collection=name, query="tea").SerializeToString())
    reply = http.post(
        RETRIEVE, content=encoded, headers={"Content-Type": "application/proto", "Content-Encoding": "gzip"}
    )
    assert retrieval_pb2.RetrieveResponse.FromString(reply.content).hits[0].id == "a"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example.com"}, 403),
        ({"Host": "localhost.example.com:80"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Host": "host.docker.internal:8080"}, 200),
        ({"Host": "[::1]:8080"}, 200),
    ],
)
def test_a_web_page_cannot_reach_a_server_without_keys(http, headers, status):
    assert http.post("/shortlist.v1.IndexService/ListCollections", json={}, headers=headers).status_code == status


def test_a_body_is_bounded_however_it_comes(http, server):
    packed = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    assert http.post("/rerank", content=gzip.compress(bytes(17 * 2**20), 1), headers=packed).status_code == 413
    with connected(server) as sender:
        sender.sendall(b"POST /rerank HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n")
        sender.sendall(b"Content-Length: 99999999999\r\n\r\n")
        assert b" 413 " in sender.recv(99)


class TestDify:
    @pytest.fixture(scope="class")
    @classmethod
    def ask(cls, http, server):
        documents = [
            document(
                "a", "tea time", {"year": 2023, "team": "hr", "at": "2023-05-01"}, title="A", location={"page": 2}
            ),
            document("b", "tea", {"year": 2025, "team": "legal", "at": 1_740_000_000}),
            document("c", "tea leaves"),
            document("secret", "tea time", allowed_principals=["hr"]),
        ]
        name = server.collection(documents, embedder="none")
        return lambda **fields: http.post("/retrieval", json={"knowledge_id": name, "query": "tea time"} | fields)

    def test_records_and_a_threshold(self, ask):
        assert (
            len(ask(retrieval_setting={"top_k": 9, "score_threshold": 0.0}, metadata_condition=None).json()["records"])
            == 3
        )
        [record] = ask(retrieval_setting={"top_k": 9, "score_threshold": 0.9}).json()["records"]
        assert (record["content"], record["title"], record["score"]) == ("tea time", "A", 1)
        assert (record["metadata"]["year"], record["metadata"]["shortlist"]["page"]) == (2023, 2)
        assert ask(knowledge_id="missing").json()["error_code"] == 2001

    @pytest.mark.parametrize(
        ("name", "operator", "value", "found"),
        [
            ("team", "is", "hr", "a"),
            (["team"], "is not", "hr", "bc"),
            ("year", "=", "2025", "b"),
            ("year", "≠", 2025, "ac"),
            ("year", ">", "2023", "b"),
            ("year", "≤", 2023.0, "a"),
            ("team", "in", "hr, legal", "ab"),
            ("team", "not in", ["hr"], "bc"),
            ("at", "before", 1_700_000_000, "a"),
            ("at", "after", "2024-01-01", "b"),
            ("team", "start with", "leg", "b"),
            ("team", "empty", None, "c"),
            ("team", "not empty", None, "ab"),
        ],
    )
    def test_each_condition_applies(self, ask, name, operator, value, found):
        conditions = [{"name": name, "comparison_operator": operator, "value": value}]
        records = ask(metadata_condition={"logical_operator": "or", "conditions": conditions}).json()["records"]
        assert "".join(sorted(record["metadata"]["shortlist"]["passage_id"] for record in records)) == found

    @pytest.mark.parametrize(
        ("operator", "value"), [("contains", "h"), ("end with", "r"), ("is", None), ("after", "x")]
    )
    def test_one_that_cannot_be_applied_is_refused(self, ask, operator, value):
        reply = ask(
            metadata_condition={"conditions": [{"name": "team", "comparison_operator": operator, "value": value}]}
        )
        assert reply.status_code == 400
        assert operator in reply.json()["error_msg"]


def test_keys_decide_the_tenant_and_an_outage_can_be_an_error_and_slow_senders_are_cut_off(start_server, provider):
    keys = {
        "acme": {"key_env": "acme", "tenants": ["acme"], "principals": ["hr"]},
        "several": {"key_env": "several", "tenants": ["acme", "beta"]},
        "admin": {"key_env": "admin", "tenants": ["*"], "access": "admin"},
    }
    provider.behaviour["down"] = mock.reply("", 500)
    settings = WITH_HTTP | {"http_outage": "error", "http_read_timeout_s": 0.5}
    config = {
        "server": settings,
        "keys": keys,
        "rerank": {"chain": []},
        "rerankers": {"down": provider.settings("down")},
    }
    running = start_server(config, KEYS)
    running.metadata = [("authorization", f"Bearer {KEYS['admin']}")]
    running.collection([document("a", "tea", allowed_principals=["hr"])], "acme", "docs", embedder="none")
    running.upsert("docs", [document("b", "tea for others")])

    def post(path, key, **arguments):
        return httpx.post(running.url + path, headers={"Authorization": key}, trust_env=False, **arguments)

    asked = {"knowledge_id": "docs", "query": "tea"}
    assert [record["content"] for record in post("/retrieval", KEYS["acme"], json=asked).json()["records"]] == ["tea"]
    assert post("/retrieval", KEYS["several"], json=asked).status_code == 403
    assert post("/retrieval", "Bearer wrong").status_code == 403
    assert post("/retrieval", f"Bearer {KEYS['acme']}").status_code == 400
    assert (
        post(RETRIEVE, KEYS["acme"], json={"collection": "docs", "query": "tea"}).json()["code"] == "permission_denied"
    )
    assert post("/rerank", "", json={}).status_code == 401
    assert httpx.get(f"{running.url}/v1/models", trust_env=False).status_code == 401
    assert httpx.get(f"{running.url}/health", trust_env=False).json() == {"status": "SERVING"}
    assert post("/rerank", KEYS["acme"], json={"query": "q", "texts": ["a"], "model": "down"}).status_code == 503

    head = f"POST /rerank HTTP/1.1\r\nHost: x\r\nAuthorization: {KEYS['acme']}\r\nContent-Type: application/json\r\n"
    with connected(running) as in_headers, connected(running) as in_body, connected(running) as malformed:
        in_headers.sendall(head.encode())
        in_body.sendall(f"{head}Content-Length: 9\r\n\r\n{{".encode())
        malformed.sendall(head.replace("Authorization:", "Authorization ").encode() + b"\r\n")
        assert b" 400 " in malformed.recv(99)
        assert in_headers.recv(99) == b""
        assert b" 408 " in in_body.recv(99)
    assert KEYS["acme"] not in running.log


def test_it_has_the_same_tls_and_will_not_listen_openly(start_server, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair := tmp_path / "pair.pem")
    tls = {"tls_cert": str(pair), "tls_key": str(pair), "tls_client_ca": str(tmp_path / "ca.pem")}
    health = start_server({"server": WITH_HTTP | tls}).url.replace("http:", "https:") + "/health"
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    with pytest.raises(httpx.TransportError):
        httpx.get(health, verify=context, trust_env=False)
    authority.issue_cert("caller.example").configure_cert(context)
    assert httpx.get(health, verify=context, trust_env=False).status_code == 200
    refused = run_cli("serve", "--http-listen", "0.0.0.0:0", "--data-dir", tmp_path / "data", check=False)
    assert "refusing to listen on 0.0.0.0:0" in refused.stderr
