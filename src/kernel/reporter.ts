/**
 * How a stage reports to metrics, spans, logs and the event stream. Every method is synchronous, so that a stage can report
 * from the middle of a state change.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Runtime from "effect/Runtime"
import { runningFiber } from "../compat/fiber.js"
import { addToSpan, labelled, publish, type ReportedCall, type Tagged, UNNAMED } from "./callReporter.js"
import { localError, type Refusal } from "./errors.js"
import { type Happening, isPolicyEvent, type Listener, listeners } from "./events.js"
import { commonEvents, type EventKinds, type Meters, type MetricName, metersOf, type Update } from "./metrics.js"
import { type Time, timeOf } from "./time.js"

export { type Tagged, UNNAMED }

/** `Own` is the events that are the stage's own. */
export class Reporter<in Own extends Tagged = never> {
  stage: string
  /** @internal The readers of the policies that hold this stage. */
  readonly listeners: Set<Listener> = new Set()
  /** The stage's home: the one policy that its gauges are reported under, however many policies use it. */
  #home: Meters | undefined
  #homeIsNamed = false
  #isRetired = false
  /** Whether its gauges have the `shadow` label. For the events of a call, that call's policy decides. */
  #isShadow = false
  readonly #republish: Array<() => void> = []
  readonly #withdraw: Array<() => void> = []
  /** Nothing else holds them strongly. */
  readonly #refreshes: Array<() => void> = []
  /** One entry for each policy that the stage serves. */
  readonly #byPolicy = new Map<string, Meters>()
  readonly #byPolicyInShadow = new Map<string, Meters>()
  readonly #kinds: EventKinds
  readonly #ownKinds: EventKinds
  readonly #runtime: Runtime.Runtime<never> | undefined

  constructor(stage: string, runtime: Runtime.Runtime<never> | undefined, kinds: EventKinds = {}) {
    this.stage = stage
    this.#kinds = { ...commonEvents, ...kinds }
    this.#ownKinds = kinds
    this.#runtime = runtime
  }

  /** The name of the policy that the stage belongs to. */
  get policy(): string {
    return this.#home?.policy ?? UNNAMED
  }

  /** @internal Makes a policy the stage's home, unless a named policy already is. It also undoes `retire`. */
  adopt(policy: string, isNamed: boolean, stage = this.stage): void {
    const keepsHome = this.#homeIsNamed || (this.#home !== undefined && !isNamed)
    if (keepsHome && !this.#isRetired) return
    if (!keepsHome) {
      this.stage = stage
      this.#homeIsNamed = isNamed
    }
    this.#home = metersOf(keepsHome ? this.policy : policy, this.stage, this.#isShadow)
    this.#isRetired = false
    for (const republish of this.#republish) republish()
  }

  /** @internal Moves the stage's gauges to the series of the other mode, and leaves the old ones at 0. */
  setShadow(isShadow: boolean): void {
    if (isShadow === this.#isShadow) return
    this.#isShadow = isShadow
    if (this.#home === undefined) return
    this.retire()
    this.adopt(this.policy, this.#homeIsNamed)
  }

  /** @internal Makes the stage's counters visible under a policy that uses it, before anything has happened. */
  startAtZero(policy: string, kinds: EventKinds = this.#ownKinds): void {
    metersOf(policy, this.stage, this.#isShadow).startAtZero(kinds)
  }

  /**
   * A setter for one of the stage's gauges. Its value is held back until the stage has a home to label it with. For a
   * value that changes with time alone, give `valueAt`: once the gauge has been set, it is asked at every scrape.
   */
  gauge(metric: MetricName, valueAt?: (now: number) => number): Update {
    let last: number | undefined
    /** The clock of the fiber that set it last, since a stage may be built on one clock and called on another. */
    let time: Time | undefined
    const refresh = () => {
      if (time !== undefined) set?.((last = valueAt!(time.now())), weakRefresh)
    }
    const weakRefresh = valueAt && new WeakRef(refresh)
    this.#refreshes.push(refresh)
    let set = this.#home?.gauge(metric)
    this.#republish.push(() => {
      set = this.#home?.gauge(metric)
      if (last !== undefined) set?.(last, weakRefresh)
    })
    this.#withdraw.push(() => {
      set?.(0, weakRefresh)
      set = undefined
    })
    return (value) => {
      const fiber = valueAt && runningFiber()
      if (fiber !== undefined) time = timeOf(fiber)
      last = value
      set?.(value, weakRefresh)
    }
  }

  /** @internal For a stage that has left its policy: its gauges drop to 0, and stay there while its last calls finish. */
  retire(): void {
    this.#isRetired = true
    for (const withdraw of this.#withdraw) withdraw()
  }

  /** Reports something that happened in a call, under that call's policy. */
  emit(call: ReportedCall, event: Happening | Own): void {
    this.record(call, event)
    publish(call, this.stage, event, isPolicyEvent(event))
  }

  /** @internal The metrics and the span event of `emit`, without the event streams. */
  record(call: ReportedCall, event: Tagged): void {
    const { isShadow, name } = call.state.policy
    const kind = this.#kinds[event._tag]
    if (kind === undefined) return
    const byPolicy = isShadow ? this.#byPolicyInShadow : this.#byPolicy
    let meters = byPolicy.get(name)
    if (meters === undefined) byPolicy.set(name, (meters = metersOf(name, this.stage, isShadow)))
    meters.record(kind, event)
    if (kind.span !== undefined) addToSpan(call, kind.span, this.stage, event)
  }

  /** Reports something that happened to the stage itself. */
  announce(event: Happening | Own): void {
    const meters = this.#home ?? metersOf(this.policy, this.stage, this.#isShadow)
    meters.record(this.#kinds[event._tag] ?? {}, event)
    if (this.listeners.size === 0 && listeners.size === 0) return
    const whole = labelled({ name: this.policy, isShadow: this.#isShadow }, this.stage, event)
    for (const listener of this.listeners) listener(whole)
    if (isPolicyEvent(event)) for (const listener of listeners) listener(whole)
  }

  /** Logs through the logger that the stage was built with. It is for changes of state, never for single calls. */
  log(level: "info" | "warning" | "error", message: string): void {
    const log = { info: Effect.logInfo, warning: Effect.logWarning, error: Effect.logError }[level]
    Runtime.runFork(this.#runtime ?? Runtime.defaultRuntime)(
      Effect.annotateLogs(log(`${this.policy}${this.#isShadow ? " (shadow)" : ""}: ${message}`), {
        policy: this.policy,
        stage: this.stage
      })
    )
  }

  /** Like `call.refuse` for one of the library's errors, at a fraction of the cost: it captures no stack. */
  refuse<Fields, E extends Refusal>(
    call: ReportedCall,
    type: { new (fields: Fields): E; readonly identifier: string; readonly prototype: E },
    fields: NoInfer<Omit<Fields, "policy">>
  ): Exit.Exit<never, E> {
    this.emit(call, { _tag: "Refused", error: type.identifier as E["_tag"] })
    const now = call.state.time.now()
    // A spent quota is no sign of trouble, and a breaker reports its own health.
    const isTrouble = type.identifier !== "RateLimited" && type.identifier !== "BreakerOpen"
    if (isTrouble) call.state.policy.trouble.refused(type.identifier, now)
    return Exit.fail(localError(type, { policy: call.policy, ...fields } as Fields, call.history(now)))
  }
}

export const makeReporter = (stage: string, kinds?: EventKinds): Effect.Effect<Reporter> =>
  Effect.map(Effect.runtime(), (runtime) => new Reporter(stage, runtime, kinds))
