# Prometheus rules for effectgate. docs/how-to/respond-to-alerts.md has an entry under each alert's name.
#
# `loss: journal` means that mutations have stopped. `loss: telemetry` means that you see less,
# and says nothing against the journal. Every replica reports the fleet's gauges, hence `max`.
groups:
  - name: effectgate-journal
    rules:
      - alert: EffectgateJournalUnavailable
        expr: effectgate_journal_up == 0
        for: 1m
        labels: {severity: critical, loss: journal}
        annotations:
          summary: "{{ $labels.instance }} cannot write to the journal, so it sends no mutation."
      - alert: EffectgateJournalQuarantined
        expr: max without (instance, pod) (effectgate_quarantined) == 1
        labels: {severity: critical, loss: journal}
        annotations:
          summary: The journal was put back to an earlier state. No mutation is sent until it is released.

  - name: effectgate-telemetry
    rules:
      - alert: EffectgateScrapeFailing
        expr: up == 0 and on (job, instance) count_over_time(effectgate_journal_up[1d])
        for: 2m
        labels: {severity: warning, loss: telemetry}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics. It may be down, or only out of sight."
      - alert: EffectgateMetricsAbsent
        expr: absent(effectgate_journal_up)
        for: 5m
        labels: {severity: critical, loss: telemetry}
        annotations:
          summary: No gateway gives metrics, so no alert about the journal or its operations can fire.
      - alert: EffectgateTelemetryDropped
        expr: >-
          increase(effectgate_spans_dropped_total[10m]) > 0
          or increase(effectgate_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning, loss: telemetry}
        annotations:
          summary: "{{ $labels.instance }} is dropping spans or log lines. Operations go on."
      - alert: EffectgateNotificationsFailing
        expr: >-
          max without (instance, pod) (effectgate_notifications_oldest_seconds) > 300
          or sum without (instance, pod, result)
          (increase(effectgate_notifications_total{result="abandoned"}[1h])) > 0
        labels: {severity: warning, loss: telemetry}
        annotations:
          summary: "Notifications are not reaching {{ $labels.receiver }}."

  - name: effectgate-operations
    rules:
      - alert: EffectgateHandoffUnaccepted
        expr: max without (instance, pod) (effectgate_needs_person_oldest_seconds{need="handoff"}) > 300
        labels: {severity: critical}
        annotations:
          summary: "Automation gave up on an operation of {{ $labels.service }}, and nobody has accepted it."
      - alert: EffectgateValidationFailed
        expr: max without (instance, pod) (effectgate_unsettled_operations{state="validation_failed"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "A change to {{ $labels.service }} was applied, and its probes say that the result is wrong."
      - alert: EffectgateOperationWaiting
        expr: >-
          max without (instance, pod)
          (effectgate_needs_person_oldest_seconds{need=~"approval|blocked"}) > 3600
        labels: {severity: warning}
        annotations:
          summary: "An operation of {{ $labels.service }} has waited over an hour ({{ $labels.need }})."
      - alert: EffectgateQueueStanding
        expr: max without (instance, pod, reason) (effectgate_queued_by_reason{reason=~".*_busy"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Operations of {{ $labels.service }} have been queueing for 15 minutes."
      # These two look back two minutes, so that a brief recovery does not start the count again.
      - alert: EffectgateBreakerOpen
        expr: >-
          max without (instance, pod, reason)
          (max_over_time(effectgate_queued_by_reason{reason="breaker_open"}[2m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has been failing for 15 minutes, and its calls wait in a queue."
      - alert: EffectgateRetryBudgetSpent
        expr: >-
          max without (instance, pod, reason)
          (max_over_time(effectgate_queued_by_reason{reason="retry_budget_exhausted"}[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Retries of {{ $labels.service }} have been waiting for its retry budget for 15 minutes."
      - alert: EffectgateChecksUnreachable
        expr: >-
          max without (instance, pod)
          (effectgate_needs_person_oldest_seconds{need="still_looking"}) > 900
        labels: {severity: warning}
        annotations:
          summary: "The gateway has been unable to check operations of {{ $labels.service }} for 15 minutes."
      - alert: EffectgateServiceHalted
        expr: max without (instance, pod) (effectgate_halted_automatically) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} reached its halt_after, and sends nothing until the halt is lifted."
      - alert: EffectgateLimitNearlySpent
        expr: max without (instance, pod) (effectgate_window_used / (effectgate_window_limit > 0)) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} has used 90% of its {{ $labels.measure }} per {{ $labels.per }}."
      - alert: EffectgatePolicyUnavailable
        expr: increase(effectgate_policy_outages_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gets no decision from the policy, so it refuses or holds calls."
      - alert: EffectgateHaltStanding
        expr: max without (instance, pod) (effectgate_halts) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: A halt has been in force for four hours.
      - alert: EffectgateReloadFailed
        expr: effectgate_reload_failed == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration, and runs on the previous one."
