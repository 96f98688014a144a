# On 127.0.0.1: Shortlist's gRPC on 50051, its HTTP on 8080 and its metrics on 9464, and Jaeger on 16686.
services:
  shortlist:
    build: .
    environment:
      # Safe only because the ports below are published on loopback alone. See docs/security.md before changing that.
      SHORTLIST_SERVER__ALLOW_ANONYMOUS: "true"
      # The name by which other containers of this project reach it.
      SHORTLIST_SERVER__HTTP_HOSTS: '["shortlist"]'
      SHORTLIST_TELEMETRY__METRICS_LISTEN: 0.0.0.0:9464
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4317
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:8080:8080
      - 127.0.0.1:9464:9464
    volumes:
      - data:/data
      - models:/models
    stop_grace_period: 15s
    depends_on: [jaeger]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    ports:
      - 127.0.0.1:16686:16686

volumes:
  data:
  models:
