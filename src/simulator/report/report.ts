/**
 * What a run of a scenario gives. It is plain data, and `simulate --json` prints it as it stands, so a value that does
 * not exist is `null`. Each array in a `timeline` has one entry for each interval.
 */
import type { Fault, Metric } from "../scenario/definition.js"

/** Percentiles are within 1% of the exact ones. */
export interface Latencies {
  readonly meanMillis: number
  readonly p50Millis: number
  readonly p95Millis: number
  readonly p99Millis: number
  readonly p999Millis: number
  readonly maxMillis: number
}

/** What became of some requests. */
export interface Requests {
  readonly sent: number
  /** Answered well while their users still waited. */
  readonly succeeded: number
  /** `succeeded` for each second of the scenario. */
  readonly goodput: number
  /** The others, by what their users met: an error's tag, a `CallFailed`'s reason, or `"Left"`. */
  readonly failures: Readonly<Record<string, number>>
  /** Of all requests, each until its answer or until its user left. */
  readonly latency: Latencies | null
  readonly successLatency: Latencies | null
}

export interface LoadReport extends Requests {
  readonly name: string
  /** Requests and good answers a second. */
  readonly timeline: { readonly sent: ReadonlyArray<number>; readonly goodput: ReadonlyArray<number> }
}

export interface ServiceReport {
  readonly name: string
  /** Attempts that were sent to it. */
  readonly calls: number
  /** `calls` over those that the requests would have made with no retry, hedge, refusal or failure. */
  readonly multiplication: number | null
  /** The same, within the faults and spikes. */
  readonly faultMultiplication: number | null
  /** The same, for the scored requests. */
  readonly load: number | null
  /** The most calls that waited at once, in its server policy or for a worker. */
  readonly peakQueue: number
  /** How long they waited, over the calls that got a worker. */
  readonly meanWaitMillis: number | null
  /** The time that its workers spent on their own work. */
  readonly workMillis: number
  /** The part of it that was for callers who left before the answer. */
  readonly wastedMillis: number
  readonly timeline: {
    /** A second. */
    readonly calls: ReadonlyArray<number>
    readonly multiplication: ReadonlyArray<number | null>
    /** The peak. */
    readonly queue: ReadonlyArray<number>
    /** The peak of calls to it that its callers' policies held back, in a queue or between attempts. */
    readonly held: ReadonlyArray<number>
    /** The mean number of workers that were busy with wasted work. */
    readonly wasted: ReadonlyArray<number>
  }
}

export interface VariantReport extends LoadReport {
  /**
   * The requests that arrive in a fault, spike or burst, or within twice their patience after it. If there is none of
   * those, all requests. `possible` is how many a clairvoyant caller would have got through.
   */
  readonly scored: { readonly sent: number; readonly succeeded: number; readonly possible: number }
  /** `possible` over `sent`. No policy changes it. */
  readonly ceiling: number | null
  /** `succeeded` over `possible`. */
  readonly score: number | null
  /** Each is the highest of any service. */
  readonly load: number | null
  readonly multiplication: number | null
  readonly faultMultiplication: number | null
  /** Attempts refused on any hop, by the error's tag, or `"QueueFull"` or `"OverQuota"` if by a service itself. */
  readonly refusals: Readonly<Record<string, number>>
  readonly retries: number
  readonly hedges: number
  /** The highest of any service. */
  readonly peakQueue: number
  /** The share of all work that was wasted. */
  readonly wasted: number
  /**
   * From the end of the last fault, spike or burst until requests succeed for good at 90% of the share that they did
   * before the first. `"never"` if they had not by the end, and `null` if there was nothing to recover from or no
   * request followed it.
   */
  readonly recoveryMillis: number | "never" | null
  readonly loads: ReadonlyArray<LoadReport>
  readonly services: ReadonlyArray<ServiceReport>
  /** Rates are a second. An answer and its latency count in the interval in which it came. */
  readonly timeline: LoadReport["timeline"] & {
    readonly p50Millis: ReadonlyArray<number | null>
    readonly p99Millis: ReadonlyArray<number | null>
    readonly successP50Millis: ReadonlyArray<number | null>
    readonly successP99Millis: ReadonlyArray<number | null>
    readonly refusals: Readonly<Record<string, ReadonlyArray<number>>>
  }
}

/** A fault, a spike or a burst. */
export interface Period {
  readonly kind: Fault["kind"] | "spike" | "burst"
  /** The service of a fault, or else the load. */
  readonly subject: string
  readonly fromMillis: number
  readonly untilMillis: number
}

/** One expectation, held against one variant. Times are in milliseconds. */
export interface ExpectationReport {
  readonly variant: string
  readonly metric: Metric
  /** The load or service that it was narrowed to. */
  readonly subject: string | null
  readonly min: number | null
  readonly max: number | null
  /** A result that does not exist meets no bound. */
  readonly actual: number | "never" | null
  readonly passed: boolean
  /** The same in a sentence. */
  readonly message: string
}

/** What became of the keys in a replay. */
export interface KeysReport {
  readonly total: number
  /** Those with fewer successes in the second variant than in the first, which is the log itself. */
  readonly losing: number
  /** At most 20: those that lose most, and then the busiest. */
  readonly listed: ReadonlyArray<{
    /** It is `null` for the requests without one. */
    readonly key: string | null
    readonly sent: number
    /** For each variant. */
    readonly succeeded: ReadonlyArray<number>
  }>
}

export interface Report {
  /** Of this format. */
  readonly version: 1
  readonly name: string
  readonly description: string | null
  readonly seed: number
  readonly durationMillis: number
  /** The last interval may be shorter. */
  readonly intervalMillis: number
  readonly periods: ReadonlyArray<Period>
  readonly variants: ReadonlyArray<VariantReport>
  /** Only a replay of a log with keys has it. */
  readonly keys?: KeysReport
  readonly expectations: ReadonlyArray<ExpectationReport>
  /** Whether every expectation was met. */
  readonly passed: boolean
}
