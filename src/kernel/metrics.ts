/**
 * How events become metrics. Labels are the policy, the stage, at most one word from a fixed set, and `shadow` on what
 * a stage in shadow reports.
 *
 * A named policy's counters exist at 0 from its build, so that `increase()` sees their first increase. Breakers and
 * budgets are read at each scrape, so their gauges stay true without calls. A stage that several policies share counts
 * each call under that call's policy, and reports its own state under the first named one that uses it.
 */
import { readHook } from "../compat/readHook.js"
import { TIMEOUT_SPAN_EVENT, TIMEOUTS } from "./callReporter.js"
import { type Family, familyOf, isMuted, type Labels, type MetricName, type Update } from "./series.js"

export type { MetricName, Update }

/** What one kind of event moves. */
export interface EventKind<Fields = never> {
  /** Counts the events. It starts at zero, with each of the label's values. */
  readonly counter?: MetricName
  /** Records one of the event's fields, which is in milliseconds, as seconds. */
  readonly histogram?: MetricName & { readonly field: string }
  /** A label for the counter and the histogram. Its value is the event's `field`, which defaults to the label's name. */
  readonly label?: { readonly name: string; readonly field?: string; readonly values: ReadonlyArray<string> }
  /** The name of the event that it adds to the call's span. */
  readonly span?: string
  /** For the compiler alone. */
  readonly fields?: Fields
}

/** Kinds of event by their `_tag`. */
export type EventKinds = Readonly<Record<string, EventKind<object>>>

/** A kind of event that carries `Fields`. */
export const event = <Fields extends object = {}>(kind: EventKind = {}): EventKind<Fields> => kind

export const timedOut = (limits: ReadonlyArray<string>): EventKind => ({
  counter: TIMEOUTS,
  label: { name: "limit", values: limits },
  span: TIMEOUT_SPAN_EVENT
})

export const refused = (errors: ReadonlyArray<string>): EventKind => ({
  counter: { name: "refusals_total", description: "Calls refused in this process" },
  label: { name: "error", values: errors },
  span: "resilience.refusal"
})

const KeyEvicted = {
  counter: { name: "key_evictions_total", description: "Keys dropped at maxKeys while they still held state" }
}
const StoreFailed = {
  counter: { name: "store_failures_total", description: "Operations on the shared store that failed" }
}

/** The kinds that any stage may report. A stage lists those whose counters should start at zero. */
export const commonEvents = {
  TimedOut: /* @__PURE__ */ timedOut([]),
  Refused: /* @__PURE__ */ refused([]),
  Queued: {
    histogram: { name: "queue_wait_seconds", description: "Time that a queued call waited", field: "waitMillis" }
  },
  KeyEvicted,
  StoreFailed
} satisfies EventKinds

/** For a stage with keys that has a shared variant. */
export const keyAndStoreEvents = { KeyEvicted, StoreFailed }

export const gauges = {
  budget: { name: "budget_left", description: "Retries or hedges that the budget still allows" },
  breakerState: { name: "breaker_state", description: "0 closed, 1 half-open, 2 open; with keys, the worst of them" },
  concurrencyLimit: { name: "concurrency_limit", description: "Permits in total" },
  inFlight: { name: "in_flight", description: "Permits in use" },
  queueDepth: { name: "queue_depth", description: "Calls waiting" }
} satisfies Record<string, MetricName>

/** Brings a gauge up to date. The registry holds it weakly, or it would keep every stage in memory. */
export type Refresh = WeakRef<() => void>

/** Sets a gauge. Until another stage sets it, a scrape first calls this one's `refresh`. */
type SetGauge = (value: number, refresh: Refresh | undefined) => void

const makeGauge = (metric: MetricName, labels: Labels): SetGauge => {
  let latest: Refresh | undefined
  const hook = readHook(() => latest?.deref()?.())
  const gauge = familyOf("gauge", metric, labels, undefined, hook)
  return (value, refresh) => {
    if (!isMuted) latest = refresh
    gauge("", value)
  }
}

/** The metrics of one stage in one policy, each by its name. */
class Meters implements Labels {
  readonly #families = new Map<string, Family>()
  readonly #gauges = new Map<string, SetGauge>()

  constructor(
    readonly policy: string,
    readonly stage: string,
    readonly isShadow: boolean
  ) {}

  /** Prometheus sees no increase in a series that starts above zero, so an alert would miss the first burst. */
  startAtZero(kinds: EventKinds): void {
    for (const { counter, label } of Object.values(kinds)) {
      if (counter === undefined) continue
      for (const value of label?.values ?? [""]) this.#family("counter", counter, label?.name)(value, 0)
    }
  }

  record({ counter, histogram, label }: EventKind<object>, event: object): void {
    const fields = event as Readonly<Record<string, unknown>>
    const value = (label && (fields[label.field ?? label.name] as string | undefined)) ?? ""
    if (histogram) this.#family("histogram", histogram, label?.name)(value, (fields[histogram.field] as number) / 1000)
    if (counter) this.#family("counter", counter, label?.name)(value, 1)
  }

  gauge(metric: MetricName): SetGauge {
    let gauge = this.#gauges.get(metric.name)
    if (gauge === undefined) this.#gauges.set(metric.name, (gauge = makeGauge(metric, this)))
    return gauge
  }

  #family(type: "counter" | "histogram", metric: MetricName, label: string | undefined): Family {
    let family = this.#families.get(metric.name)
    if (family === undefined) this.#families.set(metric.name, (family = familyOf(type, metric, this, label)))
    return family
  }
}

export type { Meters }

/** It grows with the names of policies, as Effect's registry does. */
const allMeters = new Map<string, Meters>()

export const metersOf = (policy: string, stage: string, isShadow = false): Meters => {
  const id = `${isShadow} ${stage} ${policy}`
  let meters = allMeters.get(id)
  if (meters === undefined) allMeters.set(id, (meters = new Meters(policy, stage, isShadow)))
  return meters
}
