"""A real Jaeger 2."""

import json

import httpx
import pytest
from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import SpanKind

from tests.support import provider as mock
from tests.support.programs import ROOT, answers, free_port, go_program, serving
from tests.support.server import wait_until


@pytest.fixture
def jaeger(tmp_path):
    otlp, query = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    config = {
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
        "extensions": {
            "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 1000}}}},
            "jaeger_query": {
                "storage": {"traces": "memory"},
                "http": {"endpoint": query},
                "grpc": {"endpoint": f"127.0.0.1:{free_port()}"},
            },
        },
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": otlp}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
    }
    (tmp_path / "jaeger.yaml").write_text(json.dumps(config))
    command = [
        go_program("github.com/jaegertracing/jaeger/cmd/jaeger", "v1.75.0"),
        "--config",
        tmp_path / "jaeger.yaml",
    ]
    with serving(
        command,
        lambda: answers(f"http://{query}/api/services"),
        tmp_path / "jaeger.log",
        env={"OTEL_TRACES_SAMPLER": "always_off"},
    ):
        yield f"http://{otlp}", f"http://{query}"


def test_jaeger_shows_one_trace_from_the_client_through_every_stage(jaeger, start_server, provider):
    otlp, query = jaeger
    provider.behaviour["qwen3-rerank"] = mock.slow(0.03, mock.reply("", 429))
    config = {
        "rerank": {"chain": ["qwen", "multilingual"]},
        "rerankers": {"qwen": provider.settings("qwen3-rerank", "dashscope")},
    }
    running = start_server(config, {"OTEL_EXPORTER_OTLP_ENDPOINT": otlp})
    running.cli("ingest", "handbook", ROOT / "service/shortlist/cli/sample.jsonl")
    running.retrieve("handbook", "warm up")

    tracing = TracerProvider(resource=Resource({"service.name": "chat-app"}))
    tracing.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(otlp)))
    with tracing.get_tracer("test").start_as_current_span("answer question", kind=SpanKind.CLIENT):
        propagate.inject(headers := {})
        trace_id = running.retrieve("handbook", "差旅报销需要什么？", metadata=headers.items()).trace_id
    running.stop()
    tracing.shutdown()

    def whole_trace():
        [trace] = httpx.get(f"{query}/api/traces/{trace_id}", trust_env=False).json()["data"] or [{"spans": []}]
        return len(trace["spans"]) == 9 and trace

    trace = wait_until(whole_trace)
    spans = {span["operationName"].split("/")[0]: span for span in trace["spans"]}
    tags = {name: {tag["key"]: tag["value"] for tag in span["tags"]} for name, span in spans.items()}
    client, rpc = spans.pop("answer question"), spans.pop("shortlist.v1.RetrievalService")
    assert rpc["references"][0]["spanID"] == client["spanID"]
    assert {span["references"][0]["spanID"] for span in spans.values()} == {rpc["spanID"]}
    keyword, embedding = spans["keyword_search handbook"], spans["embeddings sentence-transformers"]
    assert keyword["startTime"] < embedding["startTime"] + embedding["duration"]
    assert embedding["startTime"] < keyword["startTime"] + keyword["duration"]
    assert [name for name in tags if tags[name].get("error")] == ["rerank qwen3-rerank"]
    assert tags["rerank qwen3-rerank"]["error.type"] == "rate_limited"
    expected = {"shortlist.candidates": 20, "shortlist.cache.hits": 0, "shortlist.breaker.state": "closed"}
    assert tags["rerank cross-encoder"].items() >= expected.items()
    assert tags["rerank cross-encoder"]["gen_ai.usage.input_tokens"] > 200
    assert "报销" not in json.dumps(trace, ensure_ascii=False)
