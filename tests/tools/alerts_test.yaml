rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: shortlist_breaker_open{job="s", shortlist_stage="rerank", shortlist_dependency="qwen"}
        values: 0 1 1 1 1 0
      - series: rpc_server_call_duration_seconds_count{job="s", rpc_method="shortlist.v1.RetrievalService/Retrieve", shortlist_degraded="false"}
        values: 0+75x40
      - series: rpc_server_call_duration_seconds_count{job="s", rpc_method="shortlist.v1.RetrievalService/Retrieve", shortlist_degraded="true"}
        values: 0+1x20 45+25x19
    alert_rule_test:
      - { eval_time: 2m, alertname: ShortlistBreakerOpen }
      - eval_time: 4m
        alertname: ShortlistBreakerOpen
        exp_alerts:
          - exp_labels: { severity: warning, job: s, shortlist_stage: rerank, shortlist_dependency: qwen }
            exp_annotations:
              summary: The breaker of rerank qwen is open
              description: Answers are being made without it. Run `shortlist check` to find the cause.
      - { eval_time: 20m, alertname: ShortlistManyDegradedAnswers }
      - eval_time: 38m
        alertname: ShortlistManyDegradedAnswers
        exp_alerts:
          - exp_labels: { severity: warning, job: s }
            exp_annotations:
              summary: 25% of answers are degraded
              description: shortlist_degradations_total gives the dependency and the reason.
