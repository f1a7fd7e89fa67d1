version: 1
name: bad-host
description: >-
  One replica of five fails fast, and later turns slow. Round robin keeps sending it a fifth of the calls, and a retry
  hides the failures but not the slowness. The balancer steers round both, and adds no load.
duration: 60s
interval: 1s

services:
  search:
    replicas: 5
    workers: 16
    latency: { distribution: log-normal, median: 20ms, p99: 60ms }

load:
  - { service: search, rate: 100, arrivals: even, patience: 2s }

faults:
  - { kind: failing, service: search, replicas: 1, from: 5s, until: 15s, latency: 1ms }
  - { kind: slow, service: search, replicas: 1, from: 40s, until: 52s, factor: 15 }

variants:
  round robin:
    balancers: { search: round-robin }
  round robin and retry:
    balancers: { search: round-robin }
    services:
      search:
        retry: { times: 2, backoff: { base: 10ms }, budget: { ratio: 0.3 } }
  balancer: {}
  auto:
    services:
      search: { auto: true, overall_timeout: 2s }

expect:
  - { variant: balancer, metric: success, min: 0.995 }
  - { variant: balancer, metric: p99, max: 100ms }
