# Policies for the shop's dependencies.
version: 1

defaults:
  connect_timeout: 1s
  read_timeout: 2s
  overall_timeout: 10s
  retry:
    times: 2
    backoff:
      base: 100ms
      max: 1.5s
  breaker:
    consecutive_failures: 5
    open_for: 1m30s

services:
  catalog:
    hedge:
      after:
        percentile: 0.95
    concurrency:
      limit: 50
      max_wait: 500ms

  ledger:
    write_timeout: 5 seconds
    retry: false
    rate_limit:
      limit: 1000
      per: 1m

  mailer:
    overall_timeout: 30s
    retry:
      times: 4
      budget:
        ratio: 0.2
