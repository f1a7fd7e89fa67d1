version: 1
name: overload
description: >-
  Browsing surges to twice what the service can do. Without a limit, every answer comes after its user has left. With
  one, the service stays busy with work that counts, and checkouts go first.
duration: 45s
interval: 1s

services:
  # 8 workers at 40 ms serve 200 requests a second.
  shop:
    workers: 8
    latency: { distribution: log-normal, median: 37ms, p99: 90ms }
    cancels: false

load:
  - name: browsing
    service: shop
    rate: 100
    spikes: [{ from: 10s, until: 20s, extra: 280 }]
    priority: low
    patience: 1s
  - { name: checkout, service: shop, rate: 20, priority: critical, patience: 1s }

variants:
  no policy: {}
  fixed limit:
    servers:
      shop:
        concurrency: { limit: 8, queue: 40, max_wait: 250ms }
  adaptive limit:
    servers:
      shop:
        concurrency: { queue: 40, max_wait: 250ms }
  auto:
    services:
      shop: { auto: true, overall_timeout: 1s }

expect:
  - { variant: fixed limit, metric: success, load: checkout, min: 0.99 }
  - { variant: adaptive limit, metric: success, load: checkout, min: 0.99 }
  - { variant: adaptive limit, metric: recovery, max: 2s }
