# promtool test rules examples/observability/alerts.test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1m
tests:
  - name: a retry storm needs both a share and a count of retries, and refusals do not dilute it
    interval: 1m
    input_series:
      - { series: 'resilience_calls_total{policy="storm",outcome="transient"}', values: 0+100x20 }
      - { series: 'resilience_calls_total{policy="storm",outcome="ignore"}', values: 0+9000x20 }
      - { series: 'resilience_retries_total{policy="storm"}', values: 0+30x10 300+0x9 }
      - { series: 'resilience_calls_total{policy="busy",outcome="success"}', values: 0+1000x20 }
      - { series: 'resilience_retries_total{policy="busy"}', values: 0+30x20 }
      - { series: 'resilience_calls_total{policy="quiet",outcome="success"}', values: 0+1x20 }
      - { series: 'resilience_retries_total{policy="quiet"}', values: 0+1x20 }
    alert_rule_test:
      - { eval_time: 2m, alertname: RetryStorm, exp_alerts: [] }
      - eval_time: 8m
        alertname: RetryStorm
        exp_alerts:
          - exp_labels: { policy: storm, severity: warning }
            exp_annotations: { summary: Retries add more than 5% to the load of storm }
      - { eval_time: 18m, alertname: RetryStorm, exp_alerts: [] }

  - name: the first retry that the budget denies fires, and neither another reason nor a restart does
    interval: 1m
    input_series:
      - { series: 'resilience_retry_stops_total{policy="spent",reason="budget"}', values: 0 0 0 1+0x9 }
      - { series: 'resilience_retry_stops_total{policy="tired",reason="exhausted"}', values: 0+50x12 }
      - { series: 'resilience_retry_stops_total{policy="restarted",reason="budget"}', values: 7 7 0+0x10 }
    alert_rule_test:
      - { eval_time: 2m, alertname: RetryBudgetExhausted, exp_alerts: [] }
      - eval_time: 3m
        alertname: RetryBudgetExhausted
        exp_alerts:
          - exp_labels: { policy: spent, severity: warning }
            exp_annotations: { summary: spent has had no budget left for a retry }
      - { eval_time: 10m, alertname: RetryBudgetExhausted, exp_alerts: [] }

  - name: a timeout surge counts a policy's own limits and a client's phases, but not inherited deadlines
    interval: 1m
    input_series:
      - { series: 'resilience_calls_total{policy="slow",outcome="success"}', values: 0+100x10 }
      - { series: 'resilience_timeouts_total{policy="slow",limit="attempt"}', values: 0+20x10 }
      - { series: 'resilience_timeouts_total{policy="http-client",limit="connect"}', values: 0+20x10 }
      - { series: 'resilience_calls_total{policy="rushed",outcome="success"}', values: 0+100x10 }
      - { series: 'resilience_timeouts_total{policy="rushed",limit="inherited"}', values: 0+50x10 }
      - { series: 'resilience_calls_total{policy="busy",outcome="success"}', values: 0+1000x10 }
      - { series: 'resilience_timeouts_total{policy="busy",limit="overall"}', values: 0+20x10 }
    alert_rule_test:
      - eval_time: 8m
        alertname: TimeoutSurge
        exp_alerts:
          - exp_labels: { policy: slow, severity: warning }
            exp_annotations: { summary: Timeouts in slow exceed 5% of its calls }
          - exp_labels: { policy: http-client, severity: warning }
            exp_annotations: { summary: Timeouts in http-client exceed 5% of its calls }

  - name: a breaker fires while it is held open on one instance, and for a break that no scrape saw
    interval: 1m
    input_series:
      - { series: 'resilience_breaker_state{policy="held",instance="a"}', values: 0 0 2+0x10 }
      - { series: 'resilience_breaker_state{policy="held",instance="b"}', values: 0+0x12 }
      - { series: 'resilience_breaker_state{policy="brief"}', values: 0+0x12 }
      - { series: 'resilience_breaker_changes_total{policy="brief",to="open"}', values: 0 0 1+0x10 }
    alert_rule_test:
      - { eval_time: 1m, alertname: BreakerOpen, exp_alerts: [] }
      - eval_time: 2m
        alertname: BreakerOpen
        exp_alerts:
          - &held
            exp_labels: { policy: held, severity: critical }
            exp_annotations: { summary: "A breaker of held is open, or opened in the last 5 minutes" }
          - exp_labels: { policy: brief, severity: critical }
            exp_annotations: { summary: "A breaker of brief is open, or opened in the last 5 minutes" }
      - { eval_time: 10m, alertname: BreakerOpen, exp_alerts: [*held] }
