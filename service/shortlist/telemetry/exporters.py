"""Sends traces and metrics where the standard `OTEL_*` variables say, and serves metrics to Prometheus."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import entry_points, version
from typing import Any
from weakref import WeakSet

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from shortlist.values.addresses import split_address

log = logging.getLogger(__name__)

_FLUSH_S = 1.0
_SCRAPE_S = 5
_MAX_SCRAPERS = 32
_OTLP_EXPORTERS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}


@contextmanager
def exporting(prometheus_address: str) -> Iterator[None]:
    """Once a process: OpenTelemetry's providers are global."""
    resource = Resource.create({"service.name": "shortlist", "service.version": version("shortlist")})
    resource = resource.merge(OTELResourceDetector().detect())
    span_exporters = _exporters("TRACES")
    # With nowhere to send spans none is recorded, but each call still gets a trace id for its reply and its logs.
    tracing = TracerProvider(None if span_exporters else ALWAYS_OFF, resource, shutdown_on_exit=False)
    for span_exporter in span_exporters:
        tracing.add_span_processor(BatchSpanProcessor(span_exporter))
    trace.set_tracer_provider(tracing)
    with ExitStack() as stack:
        readers = _prometheus_reader(prometheus_address, stack) if prometheus_address else []
        readers += map(PeriodicExportingMetricReader, _exporters("METRICS"))
        metering = MeterProvider(readers, resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False)
        if readers:
            metrics.set_meter_provider(metering)
        stack.callback(_flush_briefly, tracing, metering)
        yield


def _exporters(signal: str) -> list[Any]:
    """Traces go out once an endpoint is set. Metrics must be asked for by name, since Jaeger takes none."""
    endpoints = [f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"]
    if signal == "TRACES":
        endpoints.append("OTEL_EXPORTER_OTLP_ENDPOINT")
    listed = _choice(f"OTEL_{signal}_EXPORTER") or ("otlp" if any(map(_choice, endpoints)) else "")
    exporters = []
    for name in dict.fromkeys(map(str.strip, listed.split(","))):
        if name == "otlp":
            protocol = _choice(f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL") or _choice("OTEL_EXPORTER_OTLP_PROTOCOL")
            name = _OTLP_EXPORTERS.get(protocol or "grpc", protocol)
        if name in ("", "none", "prometheus"):
            continue
        installed = entry_points(group=f"opentelemetry_{signal.lower()}_exporter", name=name)
        exporters += [entry.load()() for entry in installed]
        if not installed:
            # OpenTelemetry's specification asks for this, and not for a failure to start.
            message = "ignoring %r: no OpenTelemetry exporter for %s is installed under that name"
            log.warning(message, name, signal.lower(), extra={"topic": (signal, name)})
    return exporters


def _choice(variable: str) -> str:
    """As OpenTelemetry reads one: in any letter case, and empty when unset."""
    return os.environ.get(variable, "").strip().lower()


def _prometheus_reader(address: str, stack: ExitStack) -> list[MetricReader]:
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from prometheus_client import start_http_server

    host, port = split_address(address)
    try:
        server, _ = start_http_server(port, host)
    except OSError as error:
        log.warning("not serving metrics: cannot listen on %s (%s)", address, error.strerror)
        return []
    # Each connection has a thread and a descriptor, and by default may keep them for ever.
    server.RequestHandlerClass.timeout = _SCRAPE_S  # type: ignore[attr-defined]
    connections = WeakSet[object]()

    def has_room(connection: object, _: object) -> bool:
        connections.add(connection)
        return len(connections) <= _MAX_SCRAPERS

    server.verify_request = has_room  # type: ignore[method-assign,assignment]
    stack.callback(server.server_close)
    log.info("serving metrics on http://%s:%d/metrics", host, server.server_port)
    return [PrometheusMetricReader()]


def _flush_briefly(*providers: TracerProvider | MeterProvider) -> None:
    """A dead collector is retried for many seconds, which shutdown must not wait for."""
    for provider in providers:
        flush = threading.Thread(target=provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_S)
