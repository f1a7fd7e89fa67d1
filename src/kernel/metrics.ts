/**
 * How events become metrics. Labels are the policy, the stage, at most one word from a fixed set, and `shadow` on what
 * a stage in shadow reports.
 *
 * A named policy's counters exist at 0 from its build, so that `increase()` sees their first increase. Breakers and
 * budgets are read at each scrape, so their gauges stay true without calls. A stage that several policies share counts
 * each call under that call's policy, and reports its own state under the first named one that uses it.
 */
import { makeSeries } from "../compat/metric.js"
import { type ReadHook, readHook } from "../compat/readHook.js"
import { verdicts } from "./verdict.js"

export interface MetricName {
  /** Its name after `resilience_`. */
  readonly name: string
  readonly description: string
}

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

export const callEnded: EventKind = {
  counter: { name: "calls_total", description: "Calls that ended" },
  histogram: {
    name: "call_duration_seconds",
    description: "Time from entering a policy to leaving it",
    field: "latencyMillis"
  },
  label: { name: "outcome", field: "verdict", values: verdicts }
}

export const timedOut = (limits: ReadonlyArray<string>): EventKind => ({
  counter: { name: "timeouts_total", description: "Time limits that ran out" },
  label: { name: "limit", values: limits },
  span: "resilience.timeout"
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
  CallEnded: callEnded,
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

const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60]

export type Update = (value: number) => void

type MetricType = "counter" | "gauge" | "histogram"

/**
 * Effect's exporters read the unit from this label. Without it they say "1", and a collector then adds `_ratio` to a
 * gauge's name. Prometheus ignores an empty label.
 */
const UNITS = { counter: {}, gauge: { unit: "" }, histogram: { unit: "s" } }

let isMuted = false

/** Runs simulated code, whose policies must not be taken for real ones. */
export const withoutMetrics = <A>(f: () => A): A => {
  const wasMuted = isMuted
  isMuted = true
  try {
    return f()
  } finally {
    isMuted = wasMuted
  }
}

/** Brings a gauge up to date. The registry holds it weakly, or it would keep every stage in memory. */
export type Refresh = WeakRef<() => void>

/** One series. It enters Effect's registry at its first update. */
class Series {
  /** For a gauge: the `Refresh` of the stage that set it last. */
  refresh: Refresh | undefined
  readHook: ReadHook | undefined
  #update: Update | undefined

  constructor(private readonly register: (hook: ReadHook | undefined) => Update) {}

  update(value: number): void {
    if (!isMuted) (this.#update ??= this.register(this.readHook))(value)
  }
}

/** The series of one stage in one policy. Finding a series in Effect's registry is slow, so each is found once. */
class Meters {
  /** By the metric's name, and then by the label's value. */
  readonly #series = new Map<string, Map<string, Series>>()

  constructor(
    readonly policy: string,
    readonly stage: string,
    readonly isShadow: boolean
  ) {}

  /** Prometheus sees no increase in a series that starts above zero, so an alert would miss the first burst. */
  startAtZero(kinds: EventKinds): void {
    for (const { counter, label } of Object.values(kinds)) {
      if (counter === undefined) continue
      for (const value of label?.values ?? [""]) this.seriesOf("counter", counter, label?.name, value).update(0)
    }
  }

  record({ counter, histogram, label }: EventKind<object>, event: object): void {
    const fields = event as Readonly<Record<string, unknown>>
    const value = label && (fields[label.field ?? label.name] as string)
    if (histogram) {
      this.seriesOf("histogram", histogram, label?.name, value).update((fields[histogram.field] as number) / 1000)
    }
    if (counter) this.seriesOf("counter", counter, label?.name, value).update(1)
  }

  seriesOf(type: MetricType, metric: MetricName, label?: string, labelValue = ""): Series {
    let byLabel = this.#series.get(metric.name)
    if (byLabel === undefined) this.#series.set(metric.name, (byLabel = new Map()))
    let series = byLabel.get(labelValue)
    if (series === undefined) {
      const labels = {
        policy: this.policy,
        stage: this.stage,
        ...(label !== undefined && { [label]: labelValue }),
        ...(this.isShadow && { shadow: "true" }),
        ...UNITS[type]
      }
      series = new Series((hook) =>
        makeSeries(type, `resilience_${metric.name}`, metric.description, labels, SECONDS, hook)
      )
      byLabel.set(labelValue, series)
    }
    return series
  }
}

export type { Meters }

export const gaugeIn = (meters: Meters, metric: MetricName, refresh: Refresh | undefined): Update => {
  const series = meters.seriesOf("gauge", metric)
  series.readHook ??= readHook(() => series.refresh?.deref()?.())
  return (value) => {
    if (!isMuted) series.refresh = refresh
    series.update(value)
  }
}

/** It grows with the names of policies, as Effect's registry does. */
const allMeters = new Map<string, Meters>()

export const metersOf = (policy: string, stage: string, isShadow = false): Meters => {
  const id = `${isShadow} ${stage} ${policy}`
  let meters = allMeters.get(id)
  if (meters === undefined) allMeters.set(id, (meters = new Meters(policy, stage, isShadow)))
  return meters
}
