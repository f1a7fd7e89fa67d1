/**
 * The metrics, and which event moves which. Labels are the policy, the stage and at most one word from a fixed set.
 */
import * as Metric from "effect/Metric"
import * as MetricBoundaries from "effect/MetricBoundaries"
import * as MetricKey from "effect/MetricKey"
import * as MetricLabel from "effect/MetricLabel"
import type { Happening } from "./events.js"
import { verdicts } from "./verdict.js"

export interface Definition {
  readonly type: "counter" | "gauge" | "histogram"
  readonly name: string
  readonly description: string
  readonly label: string | undefined
}

const define =
  (type: Definition["type"]) =>
  (name: string, description: string, label?: string): Definition => ({
    type,
    name: `resilience_${name}`,
    description,
    label
  })
const counter = define("counter")
const gauge = define("gauge")
const histogram = define("histogram")

const calls = counter("calls_total", "Calls that ended", "outcome")
const callDuration = histogram("call_duration_seconds", "Time from entering a policy to leaving it", "outcome")
const timeouts = counter("timeouts_total", "Time limits that ran out", "limit")
const retries = counter("retries_total", "Retries that were scheduled")
const retryDelay = histogram("retry_delay_seconds", "Wait before a retry")
const retriesSucceeded = counter("retries_succeeded_total", "Calls that succeeded on a retry")
const retryStops = counter("retry_stops_total", "Calls on which retrying gave up", "reason")
const refusals = counter("refusals_total", "Calls refused in this process", "error")
const queueWait = histogram("queue_wait_seconds", "Time that a queued call waited")
const hedges = counter("hedges_total", "Hedged attempts sent")
const hedgesWon = counter("hedges_won_total", "Calls answered by a hedged attempt")
const breakerChanges = counter("breaker_changes_total", "Changes of a breaker's state", "to")
const ejections = counter("ejections_total", "Endpoints ejected")
const keyEvictions = counter("key_evictions_total", "Keys dropped at maxKeys while they still held state")
const storeFailures = counter("store_failures_total", "Operations on the shared store that failed")
const reloads = counter("reloads_total", "Configuration reloads", "result")

export const gauges: Readonly<
  Record<"budget" | "breakerState" | "concurrencyLimit" | "inFlight" | "queueDepth", Definition>
> = {
  budget: gauge("budget_left", "Retries or hedges that the budget still allows"),
  breakerState: gauge("breaker_state", "0 closed, 1 half-open, 2 open; with keys, the worst of them"),
  concurrencyLimit: gauge("concurrency_limit", "Permits in total"),
  inFlight: gauge("in_flight", "Permits in use"),
  queueDepth: gauge("queue_depth", "Calls waiting")
}

/** The counters that each kind of stage moves, each followed by the values of its label. */
const countersOf: Readonly<Record<string, ReadonlyArray<readonly [Definition, ...Array<string>]>>> = {
  policy: [[calls, ...verdicts]],
  timeout: [[timeouts, "overall", "attempt", "inherited"]],
  "phase-timeouts": [[timeouts, "connect", "write", "read", "overall"]],
  retry: [
    [retries],
    [retriesSucceeded],
    [retryStops, "exhausted", "budget", "deadline", "retry-after", "unrepeatable"]
  ],
  "retry-budget": [[storeFailures]],
  hedge: [[hedges], [hedgesWon]],
  breaker: [
    [refusals, "BreakerOpen"],
    [breakerChanges, "open", "half-open", "closed"],
    [keyEvictions],
    [storeFailures]
  ],
  throttle: [[refusals, "Throttled"], [keyEvictions]],
  "rate-limit": [[refusals, "RateLimited"], [keyEvictions], [storeFailures]],
  "concurrency-limit": [[refusals, "Overloaded"], [keyEvictions], [storeFailures]],
  "event-loop": [[refusals, "Overloaded"]],
  "request-buffer": [[refusals, "Overloaded"]],
  balancer: [[refusals, "NoEndpoint"], [ejections]],
  config: [[reloads, "applied", "rejected"]]
}

const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60]
const NO_LABELS: ReadonlyArray<MetricLabel.MetricLabel> = []

export type Update = (value: number) => void

/** The series of one stage in one policy. Finding a series in Effect's registry is slow, so each is found once. */
class Meters {
  readonly #series = new Map<Definition, Map<string, Update>>()

  constructor(
    readonly policy: string,
    readonly stage: string
  ) {}

  series(definition: Definition, labelValue = ""): Update {
    let byLabel = this.#series.get(definition)
    if (byLabel === undefined) this.#series.set(definition, (byLabel = new Map()))
    let update = byLabel.get(labelValue)
    if (update === undefined) byLabel.set(labelValue, (update = this.#register(definition, labelValue)))
    return update
  }

  /** Prometheus sees no increase in a series that is born above zero, so an alert would miss the first burst. */
  startAtZero(kind: string): void {
    for (const [definition, ...values] of countersOf[kind] ?? []) {
      for (const value of values.length === 0 ? [""] : values) this.series(definition, value)(0)
    }
  }

  #register({ description, label, name, type }: Definition, labelValue: string): Update {
    const labels = [MetricLabel.make("policy", this.policy), MetricLabel.make("stage", this.stage)]
    if (label !== undefined) labels.push(MetricLabel.make(label, labelValue))
    const key =
      type === "counter"
        ? MetricKey.counter(name, { description, incremental: true })
        : type === "gauge"
          ? MetricKey.gauge(name, { description })
          : MetricKey.histogram(name, MetricBoundaries.fromIterable(SECONDS), description)
    const metric = Metric.fromMetricKey(MetricKey.taggedWithLabels(key as MetricKey.MetricKey.Counter<number>, labels))
    return (value) => metric.unsafeUpdate(value, NO_LABELS)
  }

  record(event: Happening): void {
    switch (event._tag) {
      case "CallEnded":
        this.series(callDuration, event.verdict)(event.latencyMillis / 1000)
        return this.series(calls, event.verdict)(1)
      case "TimedOut":
        return this.series(timeouts, event.limit)(1)
      case "Retrying":
        this.series(retryDelay)(event.delayMillis / 1000)
        return this.series(retries)(1)
      case "RetrySucceeded":
        return this.series(retriesSucceeded)(1)
      case "RetryStopped":
        return this.series(retryStops, event.reason)(1)
      case "Refused":
        return this.series(refusals, event.error)(1)
      case "Queued":
        return this.series(queueWait)(event.waitMillis / 1000)
      case "HedgeSent":
        return this.series(hedges)(1)
      case "HedgeWon":
        return this.series(hedgesWon)(1)
      case "BreakerChanged":
        return this.series(breakerChanges, event.to)(1)
      case "EndpointEjected":
        return this.series(ejections)(1)
      case "KeyEvicted":
        return this.series(keyEvictions)(1)
      case "StoreFailed":
        return this.series(storeFailures)(1)
      case "Reloaded":
        return this.series(reloads, event.result)(1)
      case "EndpointRestored":
      case "StoreRecovered":
        return
    }
  }
}

export type { Meters }

/** It grows with the names of policies, as Effect's registry does. */
const allMeters = new Map<string, Meters>()

export const metersOf = (policy: string, stage: string): Meters => {
  const id = `${stage} ${policy}`
  let meters = allMeters.get(id)
  if (meters === undefined) allMeters.set(id, (meters = new Meters(policy, stage)))
  return meters
}
