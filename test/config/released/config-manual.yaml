# yaml-language-server: $schema=node_modules/effect-resilience/src/config/schema.json
defaults:
  connect_timeout: 1s
  read_timeout: 2s
  overall_timeout: 10s
  retry: { times: 2, backoff: { base: 100ms, max: 2s } }
  breaker: { consecutive_failures: 5, open_for: 30s }

services:
  catalog:
    retry: { times: 3 } # keeps the backoff of the defaults
    concurrency: { limit: 50, max_wait: 500ms }
  ledger:
    retry: false
