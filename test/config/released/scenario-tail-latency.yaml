version: 1
name: tail-latency
description: >-
  One call in a hundred stalls, and a page makes five, so one page in twenty is slow. A timeout and a retry cut the
  stall short. A hedge hides it, for a few percent more load.
duration: 30s
interval: 2s

services:
  page:
    calls: [{ service: index, times: 5 }]
    parallel: true
  index:
    replicas: 3
    latency: { distribution: log-normal, median: 10ms, p99: 25ms }
    tail: { share: 0.01, latency: 1s }

load:
  - { service: page, rate: 60 }

variants:
  no policy: {}
  timeout and retry:
    services:
      index:
        retry: { times: 2, backoff: { base: 10ms } }
        attempt_timeout: 200ms
  hedge:
    services:
      index:
        hedge: { after: { percentile: 0.97 } }
  auto:
    services:
      index: { auto: true, overall_timeout: 2s }

expect:
  - { variant: hedge, metric: p99, max: 100ms }
  - { variant: hedge, metric: multiplication, max: 1.06 }
