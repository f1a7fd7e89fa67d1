/**
 * The built-in scenarios. They are held as the text of files, comments and all, so what is printed is what is run.
 */

export type BuiltIn = "incident" | "overload" | "tail-latency" | "thundering-herd" | "bad-host" | "rate-limiters"

export const builtIns: Readonly<Record<BuiltIn, string>> = {
  incident: `version: 1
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
`,

  overload: `version: 1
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
`,

  "tail-latency": `version: 1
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
`,

  "thundering-herd": `version: 1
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
`,

  "bad-host": `version: 1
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
`,

  "rate-limiters": `version: 1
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
`
}

export const builtInNames = Object.keys(builtIns) as ReadonlyArray<BuiltIn>
