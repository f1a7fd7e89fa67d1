/**
 * Calls to a dependency that is down cost their callers a timeout each, and keep it from coming back. A breaker opens
 * when calls fail, refuses them for a while, and then lets a few probes decide whether to close again.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as PubSub from "effect/PubSub"
import * as Schedule from "effect/Schedule"
import * as Stream from "effect/Stream"
import type { Sample } from "./core/circuit.js"
import { BreakerOpen } from "./Errors.js"
import { makeNextBreak } from "./internal/breaks.js"
import { type BreakerSettings, Circuits, DEFAULT_BREAK_MILLIS, labelOf } from "./internal/circuits.js"
import { afterwards } from "./internal/link.js"
import { checkOf } from "./internal/options.js"
import { reconfigurable } from "./internal/reconfigure.js"
import { makeReporter } from "./internal/reporter.js"
import { withNow } from "./internal/time.js"
import * as Policy from "./Policy.js"

export interface Options {
  /** Opens after this many failures in a row. A whole number from 1. Default: 5, or off if a rate is given. */
  readonly consecutiveFailures?: number | undefined
  /** Opens when at least this share of the window's calls failed. Above 0, at most 1. Default: off. */
  readonly failureRate?: number | undefined
  /** Work that runs longer than this is slow. Time in the policy's own queues is left out. Above 0. Default: off. */
  readonly slowAfter?: Duration.DurationInput | undefined
  /** Opens when at least this share of the window's calls was slow. Above 0, at most 1. Default: 0.5 with `slowAfter`. */
  readonly slowCallRate?: number | undefined
  /** What the rates are taken over: a time above 0, or the last 1 to 1,000,000 calls. Default: 30 seconds. */
  readonly window?: Duration.DurationInput | { readonly calls: number } | undefined
  /** The rates apply once the window holds this many calls. From 1. Default: 10, or all of a smaller window. */
  readonly minimumCalls?: number | undefined
  /**
   * The length of a break: 0 or more. A schedule gives its next delay after each failed probe, repeats its last once it
   * ends, and starts over when the breaker closes. Its steps must not wait. Default: 30 seconds.
   */
  readonly openFor?: Duration.DurationInput | Schedule.Schedule<unknown> | undefined
  /** How many probes must succeed after a break. No more run at once. A whole number from 1. Default: 1. */
  readonly probes?: number | undefined
  /**
   * A probe whose work runs this long counts as failed, though its caller still gets its result. Above 0, and may be
   * infinite. Default: the policy's `hungAfter`, held between 10 seconds and 10 minutes.
   */
  readonly probeTimeout?: Duration.DurationInput | undefined
  /** Whether each key has a breaker of its own. Calls without a key share one. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** How many keys are remembered. A whole number from 1. Default: 10,000. */
  readonly maxKeys?: number | undefined
}

export type State = "closed" | "half-open" | "open"

export interface Change {
  /** Whose breaker changed, with `perKey`. A key of more than 256 characters is shortened. */
  readonly key: string | undefined
  readonly from: State
  readonly to: State
}

export interface Controls {
  /** The state now. For all keys together it is the worst of them. */
  readonly state: Effect.Effect<State>
  /**
   * The changes from now on. The end of a break shows when a call or a read notices it. A reader that falls 1,024
   * changes behind loses the oldest.
   */
  readonly changes: Stream.Stream<Change>
  /** Refuses every call until `release`. */
  readonly forceOpen: Effect.Effect<void>
  /** Admits every call, and counts none, until `release`. */
  readonly forceClosed: Effect.Effect<void>
  /** Ends a forced state: the breaker is closed, with nothing counted. It does nothing to one that is not forced. */
  readonly release: Effect.Effect<void>
}

export interface Breaker extends Policy.Policy<BreakerOpen>, Controls {
  /** The controls of one key. Without `perKey` they are those of the whole breaker. */
  forKey(key: string): Controls
}

const CHANGE_BACKLOG = 1024
const LEAST_PROBE_MILLIS = 10_000
const MOST_PROBE_MILLIS = 600_000

/**
 * Fails calls with `BreakerOpen` while the dependency is failing. Only the verdicts `transient` and `failure` count
 * against it, so neither a local refusal nor an impatient caller can open it.
 *
 * @example
 * const breaker = yield* Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" })
 * const receipt = yield* breaker(charge)
 */
export const make = (options: Options = {}): Effect.Effect<Breaker> =>
  Effect.gen(function* () {
    const settings = settingsOf(options)
    const reporter = yield* makeReporter("breaker")
    const changes = yield* PubSub.sliding<Change>(CHANGE_BACKLOG)
    // Only the effectful `publish` slides. It never suspends on a sliding hub.
    const circuits = new Circuits(settings, yield* makeNextBreak, reporter, (key, from, to) =>
      Effect.runSync(PubSub.publish(changes, { key, from, to }))
    )

    const policy = Policy.stage<BreakerOpen>({
      name: "breaker",
      cooperative: true,
      reporter,
      settings: () => describe(circuits.settings),
      state: (now) => inspect(circuits, now),
      run: (next, call) => {
        const admittedAt = call.now()
        const cell = circuits.cellFor(call.key, admittedAt)
        const { circuit } = cell
        const ticket = circuit.admit(
          admittedAt,
          () => workStartedAt(call, admittedAt) + probeMillis(circuits.settings, call)
        )
        if (ticket === undefined) {
          const millis = circuit.retryAfterMillis(admittedAt)
          return reporter.refuse(call, BreakerOpen, millis === undefined ? {} : { retryAfter: wholeMillis(millis) })
        }
        cell.inFlight++
        return afterwards(next(call), (exit) => {
          const now = call.now()
          const isSlow = now - workStartedAt(call, admittedAt) > (circuits.settings.slowAfterMillis ?? Infinity)
          circuit.settle(ticket, now, sampleOf(call.verdict(exit), isSlow))
          if (--cell.inFlight === 0) circuits.noteQuiet(call.key)
        })
      }
    })

    const controls = (key?: string): Controls => ({
      state: withNow((now) => Effect.succeed(circuits.state(key, now))),
      changes: Stream.filter(
        Stream.fromPubSub(changes),
        (change) => key === undefined || !circuits.settings.perKey || change.key === labelOf(key)
      ),
      forceOpen: Effect.sync(() => circuits.force(key, "open")),
      forceClosed: Effect.sync(() => circuits.force(key, "closed")),
      release: Effect.sync(() => circuits.release(key))
    })

    return reconfigurable(Object.assign(policy, controls(), { forKey: controls }), (changed: Options) => {
      const checked = settingsOf(changed)
      return () => circuits.configure(checked)
    })
  })

/** `Infinity` while the call is still in the policy's own queues. */
const workStartedAt = (call: Policy.Call, admittedAt: number): number =>
  Math.max(admittedAt, call.workStartedAt ?? Infinity)

/** The default follows the policy's successes, so that a dependency that is always slow can still close its breaker. */
const probeMillis = ({ probeTimeoutMillis }: BreakerSettings, call: Policy.Call): number =>
  probeTimeoutMillis ?? Math.min(Math.max(call.run.policy.hungAfterMillis(), LEAST_PROBE_MILLIS), MOST_PROBE_MILLIS)

const sampleOf = (verdict: Policy.Verdict, slow: boolean): Sample | undefined =>
  verdict === "ignore" ? undefined : { failed: verdict !== "success", slow }

const wholeMillis = (millis: number): Duration.Duration => Duration.millis(Math.ceil(millis))

const describe = ({ openFor, ...settings }: BreakerSettings): Policy.Details =>
  typeof openFor === "number" ? { ...settings, openForMillis: openFor } : { ...settings, openFor: "schedule" }

const inspect = (circuits: Circuits, now: number): Policy.Details => {
  const { circuit, tally } = circuits.common
  const common = { state: circuits.state(undefined, now), forced: circuit.isForced }
  return circuits.settings.perKey
    ? { ...common, keys: circuits.keys }
    : { ...common, retryAfterMillis: circuit.retryAfterMillis(now), failuresInARow: tally.streak, ...tally.counts(now) }
}

const settingsOf = (options: Options): BreakerSettings => {
  const check = checkOf("Breaker.make")
  const { failureRate, openFor = DEFAULT_BREAK_MILLIS, probeTimeout, slowAfter, window = "30 seconds" } = options
  const { slowCallRate = slowAfter === undefined ? undefined : 0.5 } = options
  const hasRate = failureRate !== undefined || slowCallRate !== undefined
  const { consecutiveFailures = hasRate ? undefined : 5 } = options
  for (const option of ["window", "minimumCalls"] as const) {
    if (!hasRate && options[option] !== undefined) {
      check.refuse(option, options[option], "left out unless failureRate or slowAfter is given")
    }
  }
  const rate = (option: string, value: number | undefined) =>
    value === undefined ? undefined : check.number(option, value, { above: 0, max: 1 })
  const windowCalls =
    typeof window === "object" && window !== null && "calls" in window
      ? check.integer("window.calls", window.calls, { min: 1, max: 1_000_000 })
      : undefined
  const { minimumCalls = Math.min(10, windowCalls ?? Infinity) } = options
  const volume = windowCalls === undefined ? { min: 1 } : { min: 1, max: windowCalls }
  return {
    consecutiveFailures:
      consecutiveFailures === undefined
        ? undefined
        : check.integer("consecutiveFailures", consecutiveFailures, { min: 1 }),
    failureRate: rate("failureRate", failureRate),
    slowCallRate: rate("slowCallRate", slowCallRate),
    slowAfterMillis: slowCallRate === undefined ? undefined : check.millis("slowAfter", slowAfter, { above: 0 }),
    windowCalls,
    windowMillis: hasRate && windowCalls === undefined ? check.millis("window", window, { above: 0 }) : undefined,
    minimumCalls: hasRate ? check.integer("minimumCalls", minimumCalls, volume) : undefined,
    openFor: Schedule.isSchedule(openFor) ? (openFor as Schedule.Schedule<unknown>) : check.millis("openFor", openFor),
    probes: check.integer("probes", options.probes ?? 1, { min: 1 }),
    probeTimeoutMillis:
      probeTimeout === undefined ? undefined : check.millis("probeTimeout", probeTimeout, { above: 0, infinite: true }),
    perKey: check.oneOf("perKey", options.perKey ?? false, [true, false]),
    maxKeys: check.integer("maxKeys", options.maxKeys ?? 10_000, { min: 1 })
  }
}
