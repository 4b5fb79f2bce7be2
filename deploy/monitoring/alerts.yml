# A labelled counter appears with its first event, which increase() cannot see. So the rules for rare events also
# look for a series that is new.
groups:
  - name: callwarden
    rules:
      - alert: CallwardenDown
        expr: up{job="callwarden"} == 0 or absent(up{job="callwarden"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A node does not answer scrapes, or none is known.
          description: Read its log. If the jail cannot be made, the service names the cure and does not start.

      - alert: CallwardenNotReady
        expr: callwarden_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A node refuses every call.
          description: It has no policy, or cannot write the audit. /readyz says which.

      - alert: CallwardenServiceErrors
        expr: |
          sum by (instance, code) (
            increase(callwarden_errors_total{code=~"(policy|audit|sandbox)_unavailable|policy_error"}[5m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Calls keep failing with {{ $labels.code }}.
          description: The fault is the service's or a rule's, not the tool's. Read the node's log.

      - alert: CallwardenOutcomeUnknown
        expr: |
          sum by (tool) (
            increase(callwarden_calls_total{status="unknown"}[15m]) > 0
            or (callwarden_calls_total{status="unknown"} unless callwarden_calls_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: A call of {{ $labels.tool }} was stopped, and may have had its effect.
          description: Find out what happened, and settle it with `callwarden calls`.

      - alert: CallwardenToolFailing
        expr: |
          sum by (tool) (increase(callwarden_calls_total{status="failed"}[10m])) > 5
          and
          sum by (tool) (rate(callwarden_calls_total{status="failed"}[10m]))
            / sum by (tool) (rate(callwarden_calls_total{status=~"ok|failed"}[10m])) > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of the runs of {{ $labels.tool }} fail.
          description: The audit has each call's error.

      - alert: CallwardenWorkspaceProblems
        expr: callwarden_problems > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A file of the workspace is broken.
          description: Its last good state is in use, until a restart. /healthz names the file and line.

      - alert: CallwardenQueueing
        expr: callwarden_queued_calls > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls have been waiting for a place for ten minutes.
          description: Add nodes, or raise `concurrency` together with the memory limit.

      - alert: CallwardenOverloaded
        expr: sum by (instance) (rate(callwarden_rejected_total{code="RESOURCE_EXHAUSTED"}[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node turns requests away.
          description: The audit's `overload` records name the tenants.

      - alert: CallwardenSlowAudit
        expr: |
          histogram_quantile(
            0.95, sum by (instance, le) (rate(callwarden_stage_seconds_bucket{stage="commit_start"}[5m]))
          ) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Recording a decision takes over 250 ms, and every call waits for it.
          description: Look at the state's disk or database.

      - alert: CallwardenFailedLogins
        expr: sum(rate(callwarden_rejected_total{code="UNAUTHENTICATED"}[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than one login a second fails.
          description: A client has a revoked or expired credential, or someone is guessing.

      - alert: CallwardenEgressDenied
        expr: |
          sum(
            increase(callwarden_egress_requests_total{verdict="denied"}[15m]) > 0
            or (callwarden_egress_requests_total{verdict="denied"} unless callwarden_egress_requests_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: A tool tried to reach something outside its grant.
          description: The audit has the call and the host.

      - alert: CallwardenApprovalsExpiring
        expr: |
          sum(
            increase(callwarden_approvals_total{outcome="expired"}[1h]) > 0
            or (callwarden_approvals_total{outcome="expired"} unless callwarden_approvals_total offset 1h)
          )
        labels: {severity: info}
        annotations:
          summary: Held calls expired before anyone answered.
          description: Check that approvers are told of them.
