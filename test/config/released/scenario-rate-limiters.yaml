version: 1
name: rate-limiters
description: >-
  Each algorithm allows a key 100 requests a second, and a scraper sends 600 from late in a window. A fixed
  window lets 200 through across its edge, a log repeats the first burst, a token bucket allows one burst, and a leaky
  bucket none. Other keys never notice.
duration: 6s
interval: 100ms

services:
  api: { latency: 5ms }

load:
  - name: scraper
    service: api
    rate: 0
    spikes: [{ from: 800ms, until: 4800ms, extra: 600 }]
    arrivals: even
  - { name: customers, service: api, rate: 50, keys: 25, arrivals: even }

x-limit: &limit { limit: 100, per: 1s }

variants:
  fixed window:
    servers:
      api: { rate_limit: { <<: *limit, algorithm: fixed-window } }
  sliding log:
    servers:
      api: { rate_limit: { <<: *limit, algorithm: sliding-log } }
  sliding window:
    servers:
      api: { rate_limit: { <<: *limit, algorithm: sliding-window } }
  token bucket:
    servers:
      api: { rate_limit: { <<: *limit, algorithm: token-bucket } }
  leaky bucket:
    servers:
      api: { rate_limit: { <<: *limit, algorithm: leaky-bucket, max_wait: 200ms } }

expect:
  - { metric: success, load: customers, min: 1 }
