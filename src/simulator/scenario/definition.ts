/**
 * What a scenario says. A file has the same keys, so each is one word, which reads the same in YAML and in code.
 */
import type { DurationInput } from "effect/Duration"
import type * as Scope from "effect/Scope"
import type * as Balancer from "../../stages/balancer/Balancer.js"
import type { Level } from "../../kernel/context.js"
import type * as Policy from "../../Policy.js"

/** How long a piece of work takes. A plain duration is the same every time. */
export type Latency =
  | DurationInput
  | { readonly distribution: "exponential"; readonly mean: DurationInput }
  | { readonly distribution: "log-normal"; readonly median: DurationInput; readonly p99: DurationInput }
  | { readonly distribution: "uniform"; readonly min: DurationInput; readonly max: DurationInput }

/** A service's use of another. */
export interface Dependency {
  readonly service: string
  /** Calls for each one that is handled. A whole number, at least 1. Default: 1. */
  readonly times?: number | undefined
  /** The share of handled calls that need it, as when a cache misses. Above 0, at most 1. Default: 1. */
  readonly share?: number | undefined
  /**
   * The call fact `repeatable`, or `"unknown"` for a call that does not say. Default: as a GET, which is repeatable
   * unless its policy says `repeatable: false`.
   */
  readonly repeatable?: boolean | "unknown" | undefined
}

/** A call takes a worker, does its own work, makes its calls, and then frees the worker. */
export interface Service {
  /** Copies, each with its own workers, queue and policies. A whole number from 1 to 200. Default: 1. */
  readonly replicas?: number | undefined
  /** Calls that one replica handles at once. A whole number, at least 1. Default: no limit. */
  readonly workers?: number | undefined
  /** Calls that may wait for a worker, first come, first served. A whole number, 0 or more. Default: no limit. */
  readonly queue?: number | undefined
  /** Its own work on a call. Default: none. */
  readonly latency?: Latency | undefined
  /**
   * The share of calls, from 0 to 1, that take another latency instead. With `sticky` it is a share of the requests,
   * which take it on every attempt. Default: none.
   */
  readonly tail?:
    { readonly share: number; readonly latency: Latency; readonly sticky?: boolean | undefined } | undefined
  /** The share of calls that fail after their work, even without a fault. From 0 to 1. Default: 0. */
  readonly errors?: number | undefined
  /** The time on the network of a call to it, there and back. Default: 0. */
  readonly network?: DurationInput | undefined
  /** What it calls after its own work. It fails if one of them does. Default: nothing. */
  readonly calls?: ReadonlyArray<string | Dependency> | undefined
  /** Whether those calls run at once rather than in turn. Default: `false`. */
  readonly parallel?: boolean | undefined
  /**
   * Whether it stops a call whose caller has left or whose deadline has passed, as a handler behind the server
   * middleware does. With `false` it never notices a caller leave, and heeds a deadline only in a variant that gives it
   * a server policy. Default: `true`.
   */
  readonly cancels?: boolean | undefined
}

/** Requests from outside. They keep coming whether or not answers do. */
export interface Load {
  /** The service that they go to. */
  readonly service: string
  /** Its name in the results, and the stem of its keys. Default: `"users"`, numbered if there are several loads. */
  readonly name?: string | undefined
  /** Requests a second. 0 or more. */
  readonly rate: number
  /** The rate at `until`, reached in a straight line. 0 or more. Default: `rate`. */
  readonly ramp?: number | undefined
  /** Default: the start. */
  readonly from?: DurationInput | undefined
  /** Default: the end. */
  readonly until?: DurationInput | undefined
  /** Spans with `extra` more requests a second. Default: none. */
  readonly spikes?:
    ReadonlyArray<{ readonly from: DurationInput; readonly until: DurationInput; readonly extra: number }> | undefined
  /** Instants at which so many more requests arrive together. Default: none. */
  readonly bursts?: ReadonlyArray<{ readonly at: DurationInput; readonly requests: number }> | undefined
  /** Independent of one another, or evenly spaced. Default: `"poisson"`. */
  readonly arrivals?: "poisson" | "even" | undefined
  /** How many keys the requests are spread over. A request keeps its key on every hop. At least 1. Default: 1. */
  readonly keys?: number | undefined
  /** Default: `"normal"`. */
  readonly priority?: Level | undefined
  /** What a request takes from a rate limit. 0 or more. Default: 1. */
  readonly cost?: number | undefined
  /**
   * A user leaves after this long, and sends no deadline for it. It is also the ceiling's deadline. Above 0, at most an
   * hour. Default: 30 seconds.
   */
  readonly patience?: DurationInput | undefined
  /** Processes that send the requests in turn, each with a policy of its own. At least 1. Default: 1. */
  readonly clients?: number | undefined
  /** As for a `Dependency`. */
  readonly repeatable?: boolean | "unknown" | undefined
}

interface Span {
  readonly service: string
  /** How many of its replicas are struck. Default: all. */
  readonly replicas?: number | undefined
  readonly from: DurationInput
  /** Default: the end. */
  readonly until?: DurationInput | undefined
}

/**
 * - `slow`: work that starts in the span takes `latency` instead of its own, or `factor` times as long.
 * - `failing`: a `share` of the calls, by default all, fail after their work, or after `latency` instead. With
 *   `sticky` it is a share of the requests, which fail on every attempt.
 * - `down`: calls under way fail, and new ones cannot connect.
 * - `capacity`: a replica has only so many `workers`.
 * - `frozen`: work under way stands still, and a replica reads no call and sends no answer until the span ends.
 * - `lost`: a `share` of the calls, by default all, never arrive, and nothing tells their callers.
 * - `quota`: a replica takes `rate` calls a second and `burst` at once, by default a second's worth. It refuses the
 *   others with the time until there is room.
 */
export type Fault = Span &
  (
    | { readonly kind: "slow"; readonly latency?: Latency | undefined; readonly factor?: number | undefined }
    | {
        readonly kind: "failing"
        readonly share?: number | undefined
        readonly latency?: Latency | undefined
        readonly sticky?: boolean | undefined
      }
    | { readonly kind: "down" }
    | { readonly kind: "capacity"; readonly workers: number }
    | { readonly kind: "frozen" }
    | { readonly kind: "lost"; readonly share?: number | undefined }
    | { readonly kind: "quota"; readonly rate: number; readonly burst?: number | undefined }
  )

/** Options for the real `Balancer`, or `"round-robin"` to see what happens without it. */
export type Balancing =
  "round-robin" | Pick<Balancer.Options<never>, "sticky" | "load" | "decay" | "concurrency" | "ejection">

/** One way to protect the services. Each record is by the name of a service. */
export interface Variant<E = never, R = never> {
  /** The policy of calls to a service. It is built anew for each replica or client that calls. Default: none. */
  readonly services?: Readonly<Record<string, Policy.Stage<unknown, E, R | Scope.Scope>>> | undefined
  /** The policy through which a service admits calls. It is built anew for each replica. Default: none. */
  readonly servers?: Readonly<Record<string, Policy.Stage<unknown, E, R | Scope.Scope>>> | undefined
  /** How callers choose among a service's replicas. Default: a `Balancer` with its defaults. */
  readonly balancers?: Readonly<Record<string, Balancing>> | undefined
  /** Whether deadlines, priorities, `Retry-After` and do-not-retry cross hops. Default: `true`. */
  readonly signals?: boolean | undefined
}

/** `p50`, `p95`, `p99`, `p999` and `recovery` are bounded by durations, and the others by numbers. */
export type Metric =
  | "success"
  | "goodput"
  | "p50"
  | "p95"
  | "p99"
  | "p999"
  | "multiplication"
  | "refusals"
  | "queue"
  | "wasted"
  | "recovery"
  | "score"
  | "load"

/** A bound on a result. It needs `min`, `max` or both. */
export interface Expectation {
  readonly metric: Metric
  /** Default: every variant. */
  readonly variant?: string | undefined
  /** Narrows `success`, `goodput` or a percentile to one load. Default: all requests. */
  readonly load?: string | undefined
  /** Narrows `multiplication`, `load`, `queue` or `wasted` to one service. Default: all services. */
  readonly service?: string | undefined
  readonly min?: DurationInput | undefined
  readonly max?: DurationInput | undefined
}

/** `E` and `R` are those of building its policies. */
export interface Scenario<E = never, R = never> {
  /** Default: `"scenario"`. */
  readonly name?: string | undefined
  /** Shown above the results. Default: none. */
  readonly description?: string | undefined
  /** How long requests arrive for. Above 0, at most 7 days. */
  readonly duration: DurationInput
  /** The step of the timelines, of which there may be 2,000. Default: a round time that gives at most 120. */
  readonly interval?: DurationInput | undefined
  /** From 1 to 50, by name. */
  readonly services: Readonly<Record<string, Service>>
  /** From 1 to 20. */
  readonly load: ReadonlyArray<Load>
  /** At most 100. Default: none. */
  readonly faults?: ReadonlyArray<Fault> | undefined
  /** From 1 to 12, by name. Each meets the same requests. Default: one, `"no policy"`. */
  readonly variants?: Readonly<Record<string, Variant<E, R>>> | undefined
  /** Default: none. */
  readonly expect?: ReadonlyArray<Expectation> | undefined
}
