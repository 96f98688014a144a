"""Every span attribute and metric that the service emits. Shortlist's own names begin with `shortlist.`."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import context, metrics, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

Attributes = Mapping[str, str | int | float | bool]

RPC_SYSTEM = "rpc.system.name"
RPC_METHOD = "rpc.method"
RPC_STATUS = "rpc.status_code"
DB_SYSTEM = "db.system.name"
DB_COLLECTION = "db.collection.name"
DB_OPERATION = "db.operation.name"
DB_BATCH_SIZE = "db.operation.batch.size"
OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
MODEL = "gen_ai.request.model"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
DATA_SOURCE = "gen_ai.data_source.id"
TOP_K = "gen_ai.retrieval.top_k"
QUERY_TEXT = "gen_ai.retrieval.query.text"
RETRIEVED_TEXT = "retrieval.documents.{}.document.content"
OPENINFERENCE_KIND = "openinference.span.kind"
ERROR_TYPE = "error.type"

STAGE = "shortlist.stage"
DEPENDENCY = "shortlist.dependency"
REASON = "shortlist.reason"
BREAKER_STATE = "shortlist.breaker.state"
CANDIDATES = "shortlist.candidates"
SCORED = "shortlist.scored"
CACHE_HITS = "shortlist.cache.hits"
CACHE = "shortlist.cache"
CACHE_RESULT = "shortlist.cache.result"
FUSION_METHOD = "shortlist.fusion.method"
RERANKER = "shortlist.reranker"
DEGRADED = "shortlist.degraded"
QUEUE = "shortlist.queue"

_RPC_BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]
_FINE_BUCKETS = [0.0005, 0.001, 0.0025, *_RPC_BUCKETS]

_NO_SPAN = nullcontext[Span](trace.INVALID_SPAN)

_tracer = trace.get_tracer("shortlist")
_meter = metrics.get_meter("shortlist")

rpc_duration = _meter.create_histogram(
    "rpc.server.call.duration", "s", "Duration of calls", explicit_bucket_boundaries_advisory=_RPC_BUCKETS
)
stage_duration = _meter.create_histogram(
    "shortlist.stage.duration", "s", "Duration of stages", explicit_bucket_boundaries_advisory=_FINE_BUCKETS
)
queue_wait = _meter.create_histogram(
    "shortlist.queue.wait",
    "s",
    "Wait for a worker, a provider or a store",
    explicit_bucket_boundaries_advisory=_FINE_BUCKETS,
)
degradations = _meter.create_counter("shortlist.degradations", description="Degradations reported to callers")
breaker_open = _meter.create_up_down_counter("shortlist.breaker.open", description="1 unless the breaker is closed")
breaker_transitions = _meter.create_counter("shortlist.breaker.transitions", description="Changes of breaker state")
cache_lookups = _meter.create_counter("shortlist.cache.lookups", description="Cache lookups, by result")
tokens = _meter.create_counter("shortlist.tokens", description="Tokens that models read")


def span(
    name: str, attributes: Attributes, kind: SpanKind = SpanKind.INTERNAL, parent: context.Context | None = None
) -> AbstractContextManager[Span]:
    """A current span that never records an exception, whose message might hold a document's text."""
    if kind is not SpanKind.SERVER and not trace.get_current_span().is_recording():
        return _NO_SPAN
    return _current(_tracer.start_span(name, parent, kind, attributes), parent)


@contextmanager
def _current(started: Span, parent: context.Context | None) -> Iterator[Span]:
    token = context.attach(trace.set_span_in_context(started, parent))
    try:
        yield started
    finally:
        context.detach(token)
        started.end()


def mark_failed(failed: Span, error_type: str) -> None:
    failed.set_attribute(ERROR_TYPE, error_type)
    failed.set_status(StatusCode.ERROR)


def current_trace_id() -> str:
    span_context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(span_context.trace_id) if span_context.is_valid else ""
