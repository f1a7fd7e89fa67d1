version: 1
name: incident
description: >-
  A bank turns slow for five seconds. Naive timeouts and retries on two hops keep it down long after it has healed.
  Budgets, a breaker and deadlines that cross hops let it recover at once. Auto also gets most calls through the fault.
duration: 15s
interval: 1s

services:
  gateway: { calls: [payments] }
  payments: { calls: [bank] }
  # Someone else's: it works through its backlog whether or not the callers are still there.
  bank: { workers: 4, latency: 100ms, cancels: false }

load:
  - { service: gateway, rate: 15, arrivals: even, patience: 4s }

faults:
  - { kind: slow, service: bank, from: 3s, until: 8s, latency: 800ms }

# Under services stands the policy of the calls TO each service, as in a configuration file.
variants:
  naive:
    signals: false
    defaults:
      retry: { times: 2, backoff: 0s, budget: false }
    services:
      payments: { attempt_timeout: 1800ms }
      bank: { attempt_timeout: 500ms }
  policies:
    defaults:
      retry:
        times: 2
        backoff: { base: 50ms, max: 500ms }
        budget: { ratio: 0.1, min_per_second: 1 }
    services:
      payments: { attempt_timeout: 1800ms }
      bank:
        breaker: { consecutive_failures: 5, open_for: 300ms }
        concurrency: { limit: 8, queue: 40, max_wait: 500ms }
        attempt_timeout: 500ms
    servers:
      gateway: { timeout: 4s }
      payments: { timeout: 4s }
  auto:
    services:
      payments: { auto: true, overall_timeout: 4s }
      bank: { auto: true, overall_timeout: 4s }

expect:
  - { variant: policies, metric: recovery, max: 3s }
  - { variant: policies, metric: multiplication, max: 1.5 }
  - { variant: auto, metric: score, min: 0.85 }
  - { variant: auto, metric: load, max: 1.5 }
