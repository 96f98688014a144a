import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


@contextmanager
def otlp_receiver():
    """Yields its address and a queue of the spans that it is sent."""
    spans = queue.SimpleQueue()

    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):  # noqa: N802
            for resource in request.resource_spans:
                for span in (span for scope in resource.scope_spans for span in scope.spans):
                    spans.put(span)
            return trace_service_pb2.ExportTraceServiceResponse()

    receiver = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), receiver)
    port = receiver.add_insecure_port("127.0.0.1:0")
    receiver.start()
    yield f"http://127.0.0.1:{port}", spans
    receiver.stop(None)
