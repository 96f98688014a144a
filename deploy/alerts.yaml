groups:
  - name: shortlist
    rules:
      - alert: ShortlistBreakerOpen
        expr: max by (job, shortlist_stage, shortlist_dependency) (shortlist_breaker_open) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The breaker of {{ $labels.shortlist_stage }} {{ $labels.shortlist_dependency }} is open"
          description: Answers are being made without it. Run `shortlist check` to find the cause.

      - alert: ShortlistManyDegradedAnswers
        expr: |
          sum by (job) (rate(rpc_server_call_duration_seconds_count{shortlist_degraded="true"}[5m]))
            /
          sum by (job) (rate(rpc_server_call_duration_seconds_count{rpc_method=~"shortlist.v1.RetrievalService/.*"}[5m]))
            > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of answers are degraded"
          description: shortlist_degradations_total gives the dependency and the reason.
