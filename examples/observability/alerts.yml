# The shares leave out calls with the outcome "ignore", or a flood of refusals would hide what the other calls meet.
# The counts beside them keep one bad call in a quiet hour from waking anyone.
# What a stage in shadow reports has not happened to any call, so it fires no alert.
groups:
  - name: effect-resilience
    rules:
      # The default budget holds retries to about 10% of calls, so the threshold is below that.
      - alert: RetryStorm
        expr: |
          sum by (job, policy) (increase(resilience_retries_total{shadow=""}[5m])) > 10
          and
          sum by (job, policy) (increase(resilience_retries_total{shadow=""}[5m]))
            > 0.05 * sum by (job, policy) (increase(resilience_calls_total{outcome!="ignore"}[5m]))
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Retries add more than 5% to the load of {{ $labels.policy }}"

      # It reads the counter, because the gauge of the budget can run dry and refill between two scrapes.
      - alert: RetryBudgetExhausted
        expr: sum by (job, policy) (increase(resilience_retry_stops_total{reason="budget",shadow=""}[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy }} has had no budget left for a retry"

      # An inherited deadline is the caller's impatience, and is counted again in the policy that set it.
      - alert: TimeoutSurge
        expr: |
          sum by (job, policy) (increase(resilience_timeouts_total{limit!="inherited",shadow=""}[5m])) > 10
          unless
          sum by (job, policy) (increase(resilience_timeouts_total{limit!="inherited",shadow=""}[5m]))
            <= 0.05 * sum by (job, policy) (increase(resilience_calls_total{outcome!="ignore"}[5m]))
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Timeouts in {{ $labels.policy }} exceed 5% of its calls"

      # The counter catches a break shorter than the scrape interval, and holds the alert while the breaker probes.
      - alert: BreakerOpen
        expr: |
          max by (job, policy) (resilience_breaker_state{shadow=""}) == 2
          or
          sum by (job, policy) (increase(resilience_breaker_changes_total{to="open",shadow=""}[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A breaker of {{ $labels.policy }} is open, or opened in the last 5 minutes"
