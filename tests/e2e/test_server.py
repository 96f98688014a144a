"""Health, reflection, shutdown, traces and metrics."""

import re
import shutil
import signal
import urllib.request
from pathlib import Path

import httpx
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from shortlist.v1 import retrieval_pb2
from tests.support import provider as mock
from tests.support.http import WITH_HTTP
from tests.support.otlp import otlp_receiver
from tests.support.server import document, refusal, wait_until

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = [("traceparent", f"00-{TRACE}-{PARENT}-01")]
ERROR = 2


@pytest.fixture
def collector():
    with otlp_receiver() as running:
        yield running


@pytest.fixture
def config(provider, refusing_url, reranker):
    return {
        "rerank": {"chain": ["dead", "spare"]},
        "defaults": {"embedder": "e"},
        "embedders": {"e": provider.settings("embed-model", "openai")},
        "rerankers": {
            "dead": {"kind": "cohere", "url": refusing_url, "breaker": {"failures": 1}},
            "spare": provider.settings(reranker),
        },
    }


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_reflection_lists_the_services(server):
    services = ProtoReflectionDescriptorDatabase(server.channel).get_services()
    assert {"shortlist.v1.RetrievalService", "shortlist.v1.IndexService", "grpc.health.v1.Health"} <= set(services)


def test_reflection_finds_a_method_by_name_as_ghz_asks(server):
    names = ["shortlist.v1.RetrievalService.Rerank", "shortlist.v1.RetrievalService.Missing"]
    requests = (reflection_pb2.ServerReflectionRequest(file_containing_symbol=name) for name in names)
    replies = reflection_pb2_grpc.ServerReflectionStub(server.channel).ServerReflectionInfo(requests)
    assert [reply.WhichOneof("message_response") for reply in replies] == ["file_descriptor_response", "error_response"]


def test_shutdown_reports_not_serving_and_finishes_calls_in_flight(start_server, config, provider, reranker):
    provider.behaviour[reranker] = mock.slow(0.7)
    running = start_server(config)
    call = running.retrieval.Rerank.future(retrieval_pb2.RerankRequest(query="q", documents=[{"text": "a"}]))
    wait_until(lambda: provider.calls[reranker])
    health = health_pb2_grpc.HealthStub(running.channel).Watch(health_pb2.HealthCheckRequest())
    assert next(health).status == health_pb2.HealthCheckResponse.SERVING, "a degraded server still serves"
    running.process.send_signal(signal.SIGTERM)
    assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
    assert call.result().reranker == "spare"
    # A client's open health watch must not hold shutdown for the whole grace period.
    assert running.process.wait(5) == 0


@pytest.mark.parametrize("trace_text", [False, True])
def test_one_trace_runs_from_the_caller_through_every_stage(
    start_server, config, collector, provider, reranker, trace_text
):
    endpoint, received = collector
    running = start_server(
        config | {"telemetry": {"trace_text": trace_text}}, {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
    )
    running.collection([document("a", "confidential tea")], name="docs")
    assert running.retrieve("docs", "private tea", metadata=TRACEPARENT).trace_id == TRACE
    running.stop()

    everything = [received.get() for _ in range(received.qsize())]
    spans = {span.name: span for span in everything if span.trace_id.hex() == TRACE}
    root = spans.pop("shortlist.v1.RetrievalService/Retrieve")
    stages = ["embeddings embed-model", "keyword_search docs", "dense_search docs", "fuse", "get docs", "rerank dead"]
    assert set(spans) == {*stages, f"rerank {reranker}"}
    assert root.parent_span_id.hex() == PARENT
    assert {span.parent_span_id for span in spans.values()} == {root.span_id}
    assert [span.name for span in (root, *spans.values()) if span.status.code == ERROR] == ["rerank dead"]
    assert attributes(root).items() >= {"rpc.status_code": "OK", "shortlist.degraded": True}.items()
    assert attributes(spans["rerank dead"])["error.type"] == "unavailable"
    expected = {"gen_ai.usage.input_tokens": 7, "shortlist.cache.hits": 0, "shortlist.breaker.state": "closed"}
    assert attributes(spans[f"rerank {reranker}"]).items() >= expected.items()
    assert TRACE in provider.headers[reranker]["traceparent"]
    assert ["private" in str(everything), "confidential" in str(everything)] == [trace_text] * 2


def test_a_dead_collector_slows_neither_calls_nor_shutdown(start_server, config, refusing_url):
    running = start_server(config, {"OTEL_EXPORTER_OTLP_ENDPOINT": refusing_url.removesuffix("/v1/rerank")})
    assert {running.rerank("q", ["a"], timeout=0.5).reranker for _ in range(50)} == {"spare"}
    running.process.terminate()
    assert running.process.wait(5) == 0


@pytest.mark.parametrize(
    ("variables", "is_exported"),
    [
        ({"OTEL_TRACES_EXPORTER": "console, OTLP,unheard_of", "OTEL_EXPORTER_OTLP_PROTOCOL": ""}, True),
        ({"OTEL_TRACES_EXPORTER": "NONE", "OTEL_METRICS_EXPORTER": "Prometheus,none"}, False),
    ],
)
def test_exporter_variables_are_read_as_opentelemetry_specifies(
    start_server, config, collector, variables, is_exported
):
    endpoint, received = collector
    running = start_server(config, variables | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
    running.rerank("q", ["a"])
    running.stop()
    assert received.empty() != is_exported


def test_an_old_connection_is_closed_without_failing_a_call(start_server, config, provider, reranker):
    provider.behaviour[reranker] = mock.slow(1.5)
    running = start_server(config | {"server": {"max_connection_age_s": 1}})

    def client_ports():
        port, connections = int(running.address.rpartition(":")[2]), psutil.Process().net_connections()
        return {each.laddr.port for each in connections if each.raddr and each.raddr.port == port}

    running.rerank("q", ["a"], reranker="noop")
    first = client_ports()
    assert running.rerank("q", ["a"]).reranker == "spare"
    running.rerank("q", ["a"], reranker="noop")
    assert client_ports() - first


def test_metrics_are_served_to_prometheus(start_server, config):
    running = start_server(config | {"telemetry": {"metrics_listen": "127.0.0.1:0"}})
    for _ in range(2):
        running.rerank("q", ["a"])
    refusal(running.retrieve, "missing", "confidential", tenant="confidential")
    with urllib.request.urlopen(re.search(r"http://\S+/metrics", running.log)[0]) as page:
        lines = page.read().decode().splitlines()

    def value(metric, *labels):
        [line] = [each for each in lines if each.startswith(metric + "{") and all(label in each for label in labels)]
        return float(line.split()[-1])

    assert value("rpc_server_call_duration_seconds_count", "/Rerank", 'shortlist_degraded="true"') == 2
    assert value("rpc_server_call_duration_seconds_count", "/Retrieve", "NOT_FOUND") == 1
    assert value("shortlist_stage_duration_seconds_count", '"spare"', '"rerank"') == 2
    assert (
        value("shortlist_degradations_total", "circuit_open")
        == value("shortlist_degradations_total", "unavailable")
        == 1
    )
    assert value("shortlist_breaker_open", '"dead"') == 1
    assert value("shortlist_breaker_open", '"spare"') == 0
    assert value("shortlist_breaker_transitions_total", '"dead"', '"open"') == 1
    assert value("shortlist_cache_lookups_total", '"hit"') == 1
    assert value("shortlist_tokens_total", '"spare"') == 7
    assert "confidential" not in "".join(lines)


def test_it_is_healthy_at_once_but_ready_only_when_its_models_have_loaded(start_server, tmp_path):
    whole = Path(__file__).parents[1] / "data/models/mpnet"
    (shutil.copytree(whole, tmp_path / "model") / "tokenizer.json").write_text("{}")
    rerankers = {"late": {"kind": "local", "model": str(tmp_path / "model")}}
    running = start_server({"server": WITH_HTTP, "rerank": {"chain": ["late"]}, "rerankers": rerankers})

    def answers():
        status = health_pb2_grpc.HealthStub(running.channel).Check(health_pb2.HealthCheckRequest(service="ready"))
        return [
            status.status == health_pb2.HealthCheckResponse.SERVING,
            httpx.get(f"{running.url}/ready", trust_env=False).is_success,
            running.cli("health", "--ready", check=False).returncode == 0,
        ]

    running.cli("health")
    assert not any(answers())
    shutil.copy(whole / "tokenizer.json", tmp_path / "model")
    wait_until(lambda: all(answers()), 60)
    assert not running.rerank("a", ["b"]).degradations
