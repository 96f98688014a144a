"""Providers that hang, throttle and return nonsense."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from shortlist.v1 import report_pb2 as report
from shortlist.v1 import retrieval_pb2
from tests.support import provider as mock
from tests.support.server import document, ids, reasons, refusal, scores, wait_until

_numbers = count()


def ask(server, reranker="", texts=("milk", "tea"), **fields):
    """A query that is in no cache."""
    return server.rerank(f"tea q{next(_numbers)}", texts, reranker=reranker, **fields)


def eight_documents(server, **settings):
    return server.collection([document(f"d{n}", "tea " + "and " * n) for n in range(8)], **settings)


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        (mock.hang, "timeout"),
        (mock.drip, "timeout"),
        (mock.reset, "unavailable"),
        (mock.flood, "bad_reply"),
        (mock.html, "bad_reply"),
        (mock.bad_index, "bad_reply"),
        (mock.reply({"error": "busy"}), "bad_reply"),
        (mock.reply({"results": []}), "bad_reply"),
        (mock.reply({"results": [{"index": 0, "relevance_score": 1}] * 2}), "bad_reply"),
        (mock.scoring(0.4, float("nan")), "bad_reply"),
        (mock.scoring(0.4, None), "bad_reply"),
        (mock.reply("", 429), "rate_limited"),
        (mock.reply("oops", 500), "unavailable"),
        (mock.reply("", 404), "unavailable"),
        (mock.reply({"error": "backend"}, 424), "unavailable"),
        (mock.reply("", 401), "unauthorized"),
        (mock.reply({"code": "Arrearage", "message": "Access denied"}, 400), "unauthorized"),
    ],
)
def test_a_fault_degrades_in_time_and_opens_the_breaker(server, provider, reranker, behaviour, reason):
    provider.behaviour[reranker] = behaviour
    for expected in (reason, reason, reason, "circuit_open"):
        response = ask(server, reranker, timeout=0.6)
        assert reasons(response) == [expected]
        assert response.reranker == "noop"
        assert ids(response) == ["0", "1"]
        assert scores(response) == [None, None]
    assert response.degradations[0].stage == "rerank"
    assert response.degradations[0].dependency == reranker
    assert len(provider.calls[reranker]) == 3


def test_a_reranker_s_outage_leaves_the_fused_order_unchecked(server, provider, reranker):
    name = eight_documents(server)
    provider.behaviour[reranker] = mock.slow(2)
    response = server.retrieve(name, "tea", reranker=reranker, min_rerank_score=0.5, timeout=0.4)
    assert ids(response) == ids(server.retrieve(name, "tea", reranker="noop"))
    assert len(response.hits) == 5
    assert response.evidence == report.EVIDENCE_UNCHECKED
    assert reasons(response) == ["timeout"]


def test_healthy_down_and_switched_off_look_different(server, provider, reranker):
    healthy, switched_off = ask(server, reranker), ask(server, "noop")
    provider.behaviour[reranker] = mock.reset
    down = ask(server, reranker)
    assert [
        (each.reranker, reasons(each), each.rerank_report.skip_reason) for each in (healthy, down, switched_off)
    ] == [
        (reranker, [], report.SKIP_REASON_UNSPECIFIED),
        ("noop", ["unavailable"], report.SKIP_REASON_DEGRADED),
        ("noop", [], report.SKIP_REASON_NOOP_REQUESTED),
    ]


def test_one_probe_is_admitted_and_closes_the_breaker(server, provider, reranker):
    provider.behaviour[reranker] = mock.in_turn(mock.html, mock.html, mock.html, mock.slow(0.5), mock.cohere)
    for _ in range(3):
        ask(server, reranker)
    time.sleep(0.55)
    with ThreadPoolExecutor(10) as pool:
        outcomes = sorted(map(reasons, pool.map(lambda _: ask(server, reranker), range(10))))
    assert outcomes == [[]] + [["circuit_open"]] * 9
    assert reasons(ask(server, reranker)) == []
    assert [
        state for state in ("open", "half-open", "closed") if f"rerank {reranker} is {state}" not in server.log
    ] == []


def test_reranking_resumes_after_many_callers_timed_out_at_once(server, provider, reranker):
    provider.behaviour[reranker] = mock.hang
    request = retrieval_pb2.RerankRequest(query="tea", documents=[{"text": "tea"}], reranker=reranker)
    calls = [server.retrieval.Rerank.future(request, timeout=1.5) for _ in range(150)]
    assert {call.result().reranker for call in calls} == {"noop"}
    del provider.behaviour[reranker]
    wait_until(lambda: not provider.in_progress and ask(server, reranker).reranker == reranker, 3)


class TestOneCallerCannotOpenTheBreaker:
    def test_by_bad_input(self, server, provider, reranker):
        provider.behaviour[reranker] = mock.reply({"code": "InvalidParameter", "message": "input: Arrearage"}, 400)
        assert [reasons(ask(server, reranker)) for _ in range(6)] == [["rejected"]] * 6

    def test_by_a_tiny_deadline(self, server, provider, reranker):
        provider.behaviour[reranker] = mock.slow(0.6)
        assert [reasons(ask(server, reranker, timeout=0.2)) for _ in range(5)] == [["deadline"]] * 5
        assert reasons(ask(server, reranker)) == []

    def test_by_a_deadline_below_the_usual_latency(self, server, provider, reranker):
        provider.behaviour[reranker] = mock.slow(0.5)
        ask(server, reranker)
        assert [reasons(ask(server, reranker, timeout=0.4)) for _ in range(5)] == [["deadline"]] * 5

    def test_by_a_deadline_below_a_latency_that_is_not_known_yet(self, start_server, provider, reranker):
        provider.behaviour[reranker] = mock.slow(0.4)
        running = start_server({"rerankers": {"r": provider.settings(reranker)}})
        assert [reasons(ask(running, "r", timeout=0.35)) for _ in range(8)][-1] == ["deadline"]
        assert reasons(ask(running, "r")) == []

    @pytest.mark.parametrize("latency", [0.6, 1.3])
    def test_by_many_short_calls_at_once_just_after_start(self, server, provider, reranker, latency):
        provider.behaviour[reranker] = mock.slow(latency)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: ask(server, reranker, timeout=0.4), range(8)))
        assert reasons(ask(server, reranker, tenant="patient", timeout=3)) == []
        assert f"rerank {reranker} is open" not in server.log

    def test_for_callers_with_more_patience(self, server, provider, reranker):
        provider.behaviour[reranker] = mock.slow(1.4)
        wait_until(lambda: reasons(ask(server, reranker, timeout=0.32)) == ["circuit_open"], 1.4)
        assert reasons(ask(server, reranker, tenant="patient", timeout=3)) == []

    def test_by_hanging_up_which_also_stops_the_work(self, server, provider, reranker):
        provider.behaviour[reranker] = mock.hang
        request = retrieval_pb2.RerankRequest(query="tea", documents=[{"text": "tea"}], reranker=reranker)
        for _ in range(5):
            call = server.retrieval.Rerank.future(request)
            wait_until(lambda: provider.in_progress)
            call.cancel()
            wait_until(lambda: not provider.in_progress, 1)
        del provider.behaviour[reranker]
        assert reasons(ask(server, reranker)) == []


def test_a_slow_provider_gets_as_many_candidates_as_fit(server, provider, reranker):
    provider.behaviour[reranker] = mock.slow(lambda body: 0.02 * len(body["documents"]))
    texts = [f"candidate number {n}" for n in range(50)]
    ask(server, reranker, texts)
    response = ask(server, reranker, texts, timeout=0.6)
    depth = response.rerank_report.scored
    assert 5 <= depth < 30
    assert response.reranker == reranker
    assert reasons(response) == ["deadline"]
    assert ids(response)[depth:] == [str(n) for n in range(depth, 50)]


class TestChain:
    @pytest.fixture
    def chained(self, start_server, provider, reranker):
        def start(first):
            spare = provider.settings(f"{reranker}-spare", min_score=0.25)
            return start_server(
                {"rerank": {"chain": ["first", "spare"]}, "rerankers": {"first": first, "spare": spare}}
            )

        return start

    def test_the_spare_answers_with_its_own_threshold_and_then_noop(self, chained, provider, reranker, refusing_url):
        running = chained({"kind": "cohere", "url": refusing_url})
        response = ask(running, min_rerank_score=0.99)
        assert response.reranker == "spare"
        assert ids(response) == ["1"]
        assert reasons(response) == ["unavailable"]
        assert ask(running, "first").reranker == "noop"
        provider.behaviour[f"{reranker}-spare"] = mock.html
        response = ask(running)
        assert response.reranker == "noop"
        assert reasons(response) == ["unavailable", "bad_reply"]

    @pytest.mark.parametrize("was_healthy", [True, False])
    def test_a_hung_first_leaves_time_for_the_spare(self, chained, provider, reranker, was_healthy):
        running = chained(provider.settings(reranker))
        if was_healthy:
            assert ask(running).reranker == "first"
        provider.behaviour[reranker] = mock.hang
        response = ask(running, timeout=0.5)
        assert response.reranker == "spare"
        assert reasons(response) == ["timeout"]

    def test_a_first_that_needs_most_of_the_deadline_is_not_cut_short(self, chained, provider, reranker):
        provider.behaviour[reranker] = mock.slow(0.75)
        running = chained(provider.settings(reranker, breaker={"failures": 2, "reset_after_s": 0.1}))
        wait_until(lambda: ask(running, timeout=1).reranker == "first", 6)
        assert [ask(running, timeout=1).reranker for _ in range(2)] == ["first"] * 2


class TestEmbedder:
    @pytest.mark.parametrize(
        ("behaviour", "reason"),
        [
            (mock.hang, "timeout"),
            (mock.html, "bad_reply"),
            (mock.reply({"data": [{"index": 0, "embedding": [1, 2]}]}), "bad_reply"),
        ],
    )
    def test_a_failure_leaves_keywords_and_time_to_rerank(self, server, provider, embedder, behaviour, reason):
        name = eight_documents(server, embedder=embedder)
        provider.behaviour[embedder] = behaviour
        for expected in (reason, reason, reason, "circuit_open"):
            response = server.retrieve(name, "tea", timeout=0.8)
            assert reasons(response) == [expected]
            assert response.degradations[0].stage == "embed"
            assert response.reranker == "cohere"
            assert len(response.hits) == 5
            assert {each.channel for hit in response.hits for each in hit.recall} == {"keyword"}

    def test_losing_all_recall_is_unavailable(self, server, provider, embedder):
        name = eight_documents(server, embedder=embedder)
        provider.behaviour[embedder] = mock.reset
        code, _, message = refusal(server.retrieve, name, "tea", channels=["dense"])
        assert code == "UNAVAILABLE"
        assert embedder in message

    def test_ingest_retries_and_splits_into_batches(self, server, provider, embedder):
        provider.behaviour[embedder] = mock.in_turn(mock.reply("", 429, retry_after="0"), mock.reset, mock.openai)
        name = server.collection(embedder=embedder)
        assert server.upsert(name, [document(str(n), f"word{n} w{n * 7}") for n in range(25)]).embedded == 25
        assert max(len(call["input"]) for call in provider.calls[embedder]) == 10
        [exported] = [
            each for part in server.call("ExportCollection", name=name) for each in part.documents if each.id == "13"
        ]
        expected = mock.embedding("word13 w91")
        assert [value / max(exported.vector) for value in exported.vector] == pytest.approx(
            [v / max(expected) for v in expected]
        )

    def test_a_write_that_cannot_embed_fails_whole(self, server, provider, embedder):
        provider.behaviour[embedder] = mock.in_turn(mock.openai, mock.reply("", 401))
        name = server.collection(embedder=embedder)
        assert refusal(server.upsert, name, [document(str(n), f"word{n}") for n in range(25)])[0] == "UNAVAILABLE"
        assert server.documents(name) == []

    def test_a_refusal_of_the_content_is_not_worth_retrying(self, server, provider, embedder):
        name = eight_documents(server, embedder=embedder)
        provider.behaviour[embedder] = mock.reply({"error": "bad input"}, 400)
        assert refusal(server.upsert, name, [document("a", "new")])[0] == "FAILED_PRECONDITION"
        assert refusal(server.retrieve, name, "tea", channels=["dense"])[0] == "FAILED_PRECONDITION"

    def test_a_vector_never_depends_on_its_batch(self, server, provider, embedder):
        async def narrow_window(body, request):
            is_too_long = max(map(len, body["input"])) > 4_000
            return await (mock.reply({"error": "too long"}, 400) if is_too_long else mock.openai)(body, request)

        provider.behaviour[embedder] = narrow_window
        fits = document("fits", "word " * 600 + "ending " * 100)
        batches = ([fits], [document("short", "a"), fits, document("long", "long " * 1_500)])
        exports = [server.call("ExportCollection", name=server.collection(each, embedder=embedder)) for each in batches]
        alone, in_company = ({each.id: each.vector for part in parts for each in part.documents} for parts in exports)
        assert in_company["fits"] == alone["fits"]
        assert in_company["long"]

    def test_an_index_of_zero_may_be_left_out(self, server, provider, embedder):
        provider.behaviour[embedder] = mock.reply({"data": [{"index": 1, "embedding": [0, 1]}, {"embedding": [1, 0]}]})
        name = server.collection([document("a", "one"), document("b", "two")], embedder=embedder)
        assert ids(server.retrieve(name, "q", query_vector=[1, 0], reranker="noop")) == ["a", "b"]

    def test_query_vectors_are_cached_for_each_tenant(self, server, provider, embedder):
        name = server.collection(embedder=embedder)
        for tenant in ("a", "a", "b"):
            server.retrieve(name, "tea", tenant=tenant)
        assert len(provider.calls[embedder]) == 2


def test_an_outage_neither_floods_the_log_nor_leaks_into_it(start_server, provider, reranker):
    provider.behaviour[reranker] = mock.reply({"message": "cannot score 'confidential' with sk-very-secret"}, 500)
    settings = provider.settings(reranker, api_key_env="KEY", breaker={"failures": 100})
    running = start_server({"rerankers": {"r": settings}}, {"KEY": "sk-very-secret"})
    responses = [ask(running, "r", ["confidential"]) for _ in range(30)]
    assert provider.headers[reranker]["authorization"] == "Bearer sk-very-secret"
    [line] = [line for line in running.log.splitlines() if "HTTP 500" in line]
    assert responses[0].trace_id in line
    for secret in ("confidential", "sk-very-secret"):
        assert secret not in running.log + str(responses[0])


def test_a_silent_engine_does_not_hold_up_another_store(start_server):
    running = start_server({"rerank": {"chain": []}})
    name = running.collection([document("a", "tea")], embedder="none")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        running.config["stores"] = {"s": {"kind": "opensearch", "url": f"http://127.0.0.1:{silent.getsockname()[1]}"}}
        running.config["stores"]["s"]["breaker"] = {"failures": 2, "reset_after_s": 60}
        assert ids(running.restart().retrieve(name, "tea", timeout=1)) == ["a"]
        assert refusal(running.call, "CreateCollection", name="new", timeout=2)[0] == "UNAVAILABLE"
        listing = running.call("ListCollections", timeout=2)
        assert [collection.name for collection in listing.collections] == [name]
        assert listing.unreachable == ["s"]
        assert "the store s did not answer" in running.cli("collections", "list").stderr
        assert "the breaker of catalog s is open" in running.log


def test_a_flooding_tenant_is_refused_while_another_is_served(start_server, provider, reranker):
    provider.behaviour[reranker] = mock.hang
    running = start_server({"server": {"max_in_flight": 8}, "rerankers": {"r": provider.settings(reranker)}})
    request = retrieval_pb2.RerankRequest(query="q", documents=[{"text": "a"}], reranker="r", tenant="greedy")
    calls = [running.retrieval.Rerank.future(request) for _ in range(4)]
    wait_until(lambda: provider.in_progress == 4)
    assert refusal(ask, running, "noop", tenant="greedy")[0] == "RESOURCE_EXHAUSTED"
    assert ids(ask(running, "noop", tenant="modest")) == ["0", "1"]
    for call in calls:
        call.cancel()
