# For `promtool test rules`. In each case, the named alerts fire and no others.
rule_files: [../../deploy/monitoring/alerts.yml]
tests:
  - name: a healthy node, with old events that have not recurred
    interval: 1m
    input_series:
      - {series: 'up{job="callwarden"}', values: 1x90}
      - {series: callwarden_ready, values: 1x90}
      - {series: callwarden_problems, values: 0x90}
      - {series: callwarden_queued_calls, values: 0x85 3 3 3 3 3}
      - {series: 'callwarden_calls_total{tool="a",status="ok"}', values: 0+100x90}
      - {series: 'callwarden_calls_total{tool="a",status="failed"}', values: 0+5x90}
      - {series: 'callwarden_calls_total{tool="a",status="unknown"}', values: 1x90}
      - {series: 'callwarden_errors_total{code="tool_error"}', values: 0+5x90}
      - {series: 'callwarden_errors_total{code="policy_error"}', values: 2x90}
      - {series: 'callwarden_egress_requests_total{verdict="denied"}', values: 1x90}
      - {series: 'callwarden_approvals_total{outcome="expired"}', values: 1x90}
      - {series: 'callwarden_stage_seconds_bucket{stage="commit_start",le="0.1"}', values: 0+100x90}
      - {series: 'callwarden_stage_seconds_bucket{stage="commit_start",le="+Inf"}', values: 0+100x90}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 90m, exp_samples: []}

  - name: no node at all
    interval: 1m
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="CallwardenDown"}', value: 1}]}

  - name: the first event of its kind
    interval: 1m
    input_series:
      - {series: 'up{job="callwarden"}', values: 1x90}
      - {series: 'callwarden_calls_total{tool="a",status="unknown"}', values: _x88 1 1 1}
      - {series: 'callwarden_egress_requests_total{verdict="denied"}', values: _x88 1 1 1}
      - {series: 'callwarden_approvals_total{outcome="expired"}', values: _x88 1 1 1}
    promql_expr_test: &rare
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="CallwardenOutcomeUnknown"}', value: 1}
          - {labels: '{alertname="CallwardenEgressDenied"}', value: 1}
          - {labels: '{alertname="CallwardenApprovalsExpiring"}', value: 1}

  - name: a later one
    interval: 1m
    input_series:
      - {series: 'up{job="callwarden"}', values: 1x90}
      - {series: 'callwarden_calls_total{tool="a",status="unknown"}', values: 1x87 2 2 2}
      - {series: 'callwarden_egress_requests_total{verdict="denied"}', values: 1x87 2 2 2}
      - {series: 'callwarden_approvals_total{outcome="expired"}', values: 1x87 2 2 2}
    promql_expr_test: *rare

  - name: lasting faults
    interval: 1m
    input_series:
      - {series: 'up{job="callwarden"}', values: 0x30}
      - {series: callwarden_ready, values: 0x30}
      - {series: callwarden_problems, values: 1x30}
      - {series: callwarden_queued_calls, values: 3x30}
      - {series: 'callwarden_calls_total{tool="a",status="failed"}', values: 0+5x30}
      - {series: 'callwarden_errors_total{code="audit_unavailable"}', values: 0+1x30}
      - {series: 'callwarden_rejected_total{code="RESOURCE_EXHAUSTED"}', values: 0+10x30}
      - {series: 'callwarden_rejected_total{code="UNAUTHENTICATED"}', values: 0+100x30}
      - {series: 'callwarden_stage_seconds_bucket{stage="commit_start",le="0.25"}', values: 0+50x30}
      - {series: 'callwarden_stage_seconds_bucket{stage="commit_start",le="1.0"}', values: 0+100x30}
      - {series: 'callwarden_stage_seconds_bucket{stage="commit_start",le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CallwardenDown"}', value: 1}
          - {labels: '{alertname="CallwardenNotReady"}', value: 1}
          - {labels: '{alertname="CallwardenServiceErrors"}', value: 1}
          - {labels: '{alertname="CallwardenToolFailing"}', value: 1}
          - {labels: '{alertname="CallwardenWorkspaceProblems"}', value: 1}
          - {labels: '{alertname="CallwardenQueueing"}', value: 1}
          - {labels: '{alertname="CallwardenOverloaded"}', value: 1}
          - {labels: '{alertname="CallwardenSlowAudit"}', value: 1}
          - {labels: '{alertname="CallwardenFailedLogins"}', value: 1}
