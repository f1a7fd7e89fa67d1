# yaml-language-server: $schema=../../src/config/schema.json

# This key makes a fleet. With `store: memory`, the same policies serve a single process.
store: { url_variable: REDIS_URL }

# The timeout is generous, so that only a staged outage counts as one on a busy machine.
x-one-of-three: &one-of-three { shared: true, store_timeout: 2s, local_share: 0.334 }

services:
  # server.ts and load.ts, which docs/rollout.md runs
  api:
    rate_limit:
      <<: *one-of-three
      shadow: true
      algorithm: sliding-log
      limit: 100
      per: 10m
      keys:
        acme: { limit: 50000 }
    server:
      key: { header: x-tenant }
      drain: { delay: 1s, timeout: 10s }
  api-client:
    overall_timeout: 30s
    retry: { times: 5, backoff: { base: 20ms, max: 1s } }

  # instance.ts, which main.ts runs
  search:
    rate_limit: { <<: *one-of-three, algorithm: sliding-log, limit: 30, per: 1h }
  exports:
    concurrency: { <<: *one-of-three, limit: 6, lease_for: 3s }
  mail:
    overall_timeout: 1m
    retry:
      times: 3
      backoff: { base: 1ms, max: 2ms }
      budget: { <<: *one-of-three, min_per_second: 0.2, window: 1m }
  bank:
    breaker: { shared: true, store_timeout: 2s, consecutive_failures: 3, open_for: 1m }
