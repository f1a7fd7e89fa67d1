/**
 * One policy as a file writes it: the options of `Standard.make` in snake case, and the phase timeouts. Every key may
 * be left out, since it may be inherited. Files are kept for years, so a key is never removed or given a new meaning.
 */
import * as Schema from "effect/Schema"
import { algorithms } from "../stages/rate-limit/algorithms/meter.js"
import { count, duration, key, number, whole } from "./values.js"

const time = duration()
const span = duration({ positive: true })
const limit = duration({ positive: true, infinite: true })
const wait = duration({ infinite: true })
const share = number({ min: 0, max: 1 })
const rate = number({ above: 0, max: 1 })
const atLeastOne = whole({ min: 1 })
const Off = Schema.Literal(false)

const inherit = key(Schema.Boolean, "With false, this stage takes nothing from the defaults. Default: true.")

/** `false` leaves the stage out. `true` is the stage with whatever it inherits. */
const stage = <Fields extends Schema.Struct.Fields>(fields: Fields) =>
  Schema.Union(Schema.Struct({ ...fields, inherit }), Schema.Boolean)

const jitter = Schema.Union(
  Schema.Literal("full", "equal", "decorrelated", "none"),
  share,
  Schema.Struct({
    min: key(number({ min: 0 }), "The least factor on a wait."),
    max: key(number({ min: 0 }), "The greatest factor on a wait.")
  })
)

const growth = {
  factor: key(number({ min: 1 }), "The growth from one wait to the next. Default: 2."),
  jitter: key(jitter, "How a wait is drawn: a name, a fraction, or a range of factors. Default: full.")
}

const retry = stage({
  times: key(count, "The most retries after the first attempt."),
  backoff: key(
    Schema.Union(
      time,
      Schema.Struct({
        base: key(time, "The first wait, before jitter. Default: 100ms."),
        max: key(time, "No wait is longer. Default: 10s."),
        ...growth
      })
    ),
    "The waits between attempts: one fixed duration, or waits that grow."
  ),
  budget: key(
    Schema.Union(
      Schema.Struct({
        ratio: key(number({ min: 0 }), "The retries that each call earns. Default: 0.1."),
        min_per_second: key(number({ min: 0 }), "The floor that serves a quiet caller. Default: 10."),
        window: key(span, "How long calls and retries are remembered. Default: 10s."),
        capacity: key(whole({ min: 0 }), "For a refilling budget: the retries that it holds when full."),
        refill: key(number({ above: 0 }), "For a refilling budget: the retries that come back at each step."),
        every: key(span, "For a refilling budget: the time between steps.")
      }),
      Schema.Boolean
    ),
    "The bound on the retries of all calls together, or false for none."
  ),
  max_retry_after: key(wait, "A Retry-After longer than this ends the retries. Default: 1m.")
})

const recentCalls = whole({ min: 1, max: 10_000 })

const hedge = stage({
  after: key(
    Schema.Union(
      time,
      Schema.Struct({
        percentile: key(number({ above: 0, below: 1 }), "The share of recent calls that end before a hedge is due."),
        min: key(time, "The shortest delay. Default: 0s."),
        max: key(wait, "The longest delay. Default: infinite."),
        window: key(span, "How far back calls are recent. Default: 1m."),
        minimum_calls: key(recentCalls, "How many calls make a percentile. Default: 20.")
      })
    ),
    "The delay before a hedge: a duration, or a percentile of recent calls."
  ),
  times: key(whole({ min: 0, max: 100 }), "The most hedges in one call. Default: 1."),
  budget: key(
    Schema.Union(
      Schema.Struct({
        ratio: key(number({ min: 0 }), "The hedges that each call earns. Default: 0.05."),
        min_per_second: key(number({ min: 0 }), "The floor that serves a quiet caller. Default: 0.2."),
        window: key(span, "How long calls and hedges are remembered. Default: 30s.")
      }),
      Schema.Boolean
    ),
    "The bound on the hedges of all calls together, or false for none."
  )
})

const keyed = (perKey: boolean, maxKeys: number, most?: number) => ({
  per_key: key(Schema.Boolean, `Whether each key is counted apart. Default: ${perKey}.`),
  max_keys: key(
    whole(most === undefined ? { min: 1 } : { min: 1, max: most }),
    `The most keys that are remembered. Default: ${maxKeys}.`
  )
})

const breaker = stage({
  consecutive_failures: key(atLeastOne, "Opens after this many failures in a row. Default: 5, or off with a rate."),
  failure_rate: key(rate, "Opens when this share of the window's calls failed. Default: off."),
  slow_after: key(span, "Work that runs longer than this is slow. Default: off."),
  slow_call_rate: key(rate, "Opens when this share of the window's calls was slow. Default: 0.5 with slow_after."),
  window: key(
    Schema.Union(span, Schema.Struct({ calls: whole({ min: 1, max: 1_000_000 }) })),
    "What the rates are taken over: a time, or a number of calls. Default: 30s."
  ),
  minimum_calls: key(atLeastOne, "The rates apply once the window holds this many calls. Default: 10."),
  open_for: key(
    Schema.Union(
      time,
      Schema.Struct({ base: key(time, "The first break."), max: key(time, "No break is longer."), ...growth })
    ),
    "The length of a break: a duration, or breaks that grow with each failed probe. Default: 30s."
  ),
  probes: key(atLeastOne, "How many probes must succeed after a break. Default: 1."),
  probe_timeout: key(limit, "A probe that runs this long counts as failed. Default: hung_after, from 10s to 10m."),
  ...keyed(false, 10_000)
})

const throttle = stage({
  factor: key(number({ min: 1 }), "How many calls are sent for each one that is accepted. Default: 2."),
  grace: key(number({ min: 0 }), "How many failures pass before any call is refused. Default: 5."),
  window: key(span, "How long a call is remembered. Default: 2m."),
  max_refusal_rate: key(share, "The largest share of calls that is refused. Default: 0.99."),
  ...keyed(false, 10_000)
})

const algorithm = key(Schema.Literal(...algorithms), "Default: token-bucket.")
const burst = key(number({ above: 0 }), "For buckets: the cost allowed at once. Default: limit, or 1 if leaky.")

const rateLimit = stage({
  algorithm,
  limit: key(number({ above: 0 }), "The cost allowed in each period."),
  per: key(span, "The period."),
  burst,
  limits: key(
    Schema.Array(Schema.Struct({ algorithm, limit: number({ above: 0 }), per: span, burst })),
    "From 1 to 16 limits that are charged together, in place of limit and per."
  ),
  max_wait: key(wait, "The longest that a call waits for its turn. Default: 0s, or infinite with a leaky bucket."),
  queue: key(whole({ min: 0 }), "The most calls that wait at once. Default: 100000."),
  ...keyed(true, 100_000, 8_000_000)
})

const concurrency = stage({
  limit: key(atLeastOne, "The permits in total. Without it, the limit is adaptive."),
  initial_limit: key(atLeastOne, "For an adaptive limit: where it starts. Default: 4."),
  min_limit: key(atLeastOne, "For an adaptive limit: the lowest. Default: 2."),
  max_limit: key(atLeastOne, "For an adaptive limit: the highest. Default: 1000."),
  threshold: key(
    Schema.Union(
      Schema.Struct({
        latency: key(span, "The highest mean latency that is healthy."),
        error_rate: key(share, "The highest share of failed calls that is healthy. Default: 0.05."),
        step: key(Schema.Union(atLeastOne, Schema.Literal("double")), "How the limit grows. Default: 1.")
      }),
      Off
    ),
    "For an adaptive limit: steers by these thresholds, instead of learning the latency at rest."
  ),
  queue: key(count, "Places for calls that wait."),
  max_wait: key(wait, "The longest wait for a permit."),
  newest_first: key(
    Schema.Union(
      Schema.Struct({
        after: key(time, "How long the queue must go without emptying. Default: 100ms."),
        max_wait: key(limit, "The longest wait from then on. Default: 20ms.")
      }),
      Schema.Boolean
    ),
    "Serves a queue that has stopped emptying newest first, with a short wait."
  ),
  ...keyed(false, 100_000)
})

const attemptTimeout = Schema.Union(
  limit,
  Schema.Struct({
    base: key(span, "The limit until enough calls have ended."),
    percentile: key(rate, "The percentile of recent calls that the limit follows. Default: 0.95."),
    factor: key(number({ min: 1 }), "The limit is this many times that percentile. Default: 3."),
    min: key(span, "The shortest limit. Default: half of base."),
    max: key(span, "The longest limit. Default: five times base."),
    window: key(span, "How far back calls are recent. Default: 1m."),
    minimum_calls: key(recentCalls, "How many calls make a percentile. Default: 10."),
    inherit
  }),
  Off
)

const limitOrOff = Schema.Union(limit, Off)

export const PolicySchema = Schema.Struct({
  connect_timeout: key(limitOrOff, "For HTTP: to find the host, connect and finish TLS. Default: 10s."),
  read_timeout: key(limitOrOff, "For HTTP: to the response's first byte, and between its chunks. Default: 30s."),
  write_timeout: key(limitOrOff, "For HTTP: for the peer to take the next part of the request. Default: 30s."),
  overall_timeout: key(limitOrOff, "The limit on the whole call, with its queueing and backoff."),
  timeout: key(limitOrOff, "Another name for overall_timeout."),
  retry: key(retry, "Retries transient failures."),
  hedge: key(hedge, "Starts another attempt when a call is late."),
  breaker: key(breaker, "Refuses calls while the dependency is failing."),
  throttle: key(throttle, "Refuses a share of calls while the dependency rejects many."),
  rate_limit: key(rateLimit, "Admits so much in so long."),
  concurrency: key(concurrency, "Bounds the calls in flight."),
  attempt_timeout: key(attemptTimeout, "The limit on each attempt: a duration, or one that follows recent calls."),
  hung_after: key(limit, "Work that has run this long when its caller leaves counts against the dependency.")
}).annotations({ identifier: "Policy" })

/** A policy as it was written, with its durations in milliseconds. */
export type PolicySpec = typeof PolicySchema.Type
