version: 1
name: thundering-herd
description: >-
  A thousand clients reconnect in the same instant. Without jitter they come back in step, and each wave is turned away
  while the service idles between waves. With jitter they all get in.
duration: 30s

services:
  # 10 workers at 50 ms serve 200 logins a second.
  login: { workers: 10, queue: 40, latency: 50ms, network: 2ms }

load:
  - service: login
    rate: 0
    bursts: [{ at: 2s, requests: 1000 }]
    clients: 1000

variants:
  fixed delay:
    services:
      login:
        retry: { times: 7, backoff: 2s }
  exponential:
    services:
      login:
        retry: { times: 7, backoff: { base: 500ms, max: 6s, jitter: none } }
  full jitter:
    services:
      login:
        retry: { times: 7, backoff: { base: 500ms, max: 6s, jitter: full } }
  auto:
    services:
      login: { auto: true, overall_timeout: 30s }

expect:
  - { variant: full jitter, metric: success, min: 0.98 }
