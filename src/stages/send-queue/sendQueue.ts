/**
 * Keeps attempts waiting in this process, where waiting costs the dependency nothing, until some rules let them go.
 * `WaitingBreaker`, `Pacing` and `DeadlineLimit` are each a send queue with one rule. `Auto` has one with all three, so
 * that a call waits in one place under one bound, and every rule is asked at the moment when it is sent.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { Call } from "../../kernel/call.js"
import { afterwards, type Details, type Forced } from "../../kernel/chain.js"
import { BreakerOpen, originOf, Overloaded } from "../../kernel/errors.js"
import { type Problem, problemIf } from "../../kernel/health.js"
import { verdictForAllKeys } from "../../kernel/keyLimit.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { Time } from "../../kernel/time.js"
import { errorOf, isInterruption, type Verdict } from "../../kernel/verdict.js"
import { rankOf, WaitingRoom } from "../../kernel/waitingRoom.js"
import { Dependency } from "./dependency.js"
import { PerKey, type WaitingSettings } from "./perKey.js"
import { type Denial, type Ending, type RuleMaker, Send } from "./traffic.js"

type AnyExit = Exit.Exit<unknown, unknown>

const FAILED_LATER: Ending = { kind: "failed", millis: undefined, isFault: true, retryAfterMillis: 0 }
const NOT_SENT: Ending = { kind: "ignored", millis: undefined, isFault: false, retryAfterMillis: 0 }

export class SendQueue {
  readonly dependencies: PerKey<Dependency>
  forced: Forced | undefined
  #inFlight = 0
  /** The clock of the calls that wait. */
  #time: Time | undefined
  readonly #room: WaitingRoom
  readonly #showInFlight: Update

  constructor(
    private readonly reporter: Reporter,
    readonly settings: () => WaitingSettings,
    makers: ReadonlyArray<RuleMaker>
  ) {
    this.dependencies = new PerKey(
      settings,
      (isCommon) => new Dependency(this, makers, isCommon),
      (dependency, wasIdle) => {
        dependency.forget()
        if (!wasIdle) reporter.announce({ _tag: "KeyEvicted" })
      }
    )
    this.#room = new WaitingRoom(reporter)
    this.#showInFlight = reporter.gauge(gauges.inFlight)
    this.#showInFlight(0)
  }

  readonly state = (now: number): Details => ({
    inFlight: this.#inFlight,
    queued: this.#room.size,
    ...(this.settings().perKey
      ? { keys: this.dependencies.size }
      : Object.fromEntries(this.dependencies.common.rules.flatMap((rule) => Object.entries(rule.state(now))))),
    ...(this.forced && { state: this.forced, forced: true })
  })

  readonly health = (now: number): ReadonlyArray<Problem> => {
    const { forced } = this
    if (forced !== undefined)
      return [{ status: forced === "open" ? "down" : "degraded", reason: `the breaker is forced ${forced}` }]
    const used = this.dependencies.all().filter(({ traffic }) => traffic.lastSentAt > -Infinity)
    const down = used.filter(({ rules }) => rules.some((rule) => rule.state(now).state === "open")).length
    const waiting = this.#room.size
    return [
      ...problemIf(down === 1 && used.length === 1, "down", "the breaker is open"),
      ...problemIf(down > 0 && used.length > 1, "degraded", `${down} of ${used.length} dependencies are down`),
      ...problemIf(waiting > 0, "degraded", `${waiting} calls are waiting for the dependency`)
    ]
  }

  readonly force = (state: Forced | undefined): void => {
    if (state === this.forced) return
    this.forced = state
    this.reporter.log(
      state === undefined ? "info" : "warning",
      `the breaker is ${state ? `forced ${state}` : "released"}`
    )
    for (const dependency of this.dependencies.all()) {
      if (state !== "open") dependency.forget()
      if (this.#time !== undefined) dependency.gate.drain(this.#time.now())
    }
  }

  /** The `run` of a cooperative stage. Its errors are `Overloaded`, and `BreakerOpen` if a rule asks for that. */
  readonly run = <A, E, R>(next: (call: Call) => Effect.Effect<A, E, R>, call: Call): Effect.Effect<A, E, R> => {
    if (!(Number.isFinite(call.permits) && call.permits >= 0)) {
      return this.#room.refuse(call, "permits") as Effect.Effect<never>
    }
    if (this.forced === "open") return this.#refuseAsForced(call)
    const now = call.now()
    const dependency = this.dependencies.of(call)
    const { gate } = dependency
    const send = new Send(call.permits, rankOf(call), now + call.remainingMillis(), call.key)
    send.isRetry = call.attempt > 1
    send.isRepeatable = call.repeatable === true && call.mayHedge
    const proceed = () => {
      this.#showInFlight(++this.#inFlight)
      return afterwards(next(call), (exit) => this.#ended(dependency, send, call, exit))
    }
    dependency.arrived(send, now)
    if (gate.tryAdmit(send, now)) return proceed()

    const denial = dependency.deny(send.deadlineAt, call.mayWait, now)
    if (denial !== undefined) return this.#refuse(call, denial)
    const { maxWaiting, timeoutMillis } = this.settings()
    if (!call.mayWait) gate.leave(send, now, "full")
    else gate.offer(send, now, this.#room.size < maxWaiting || this.#room.makeRoom(gate, send, now))
    // Without a deadline, the call would wait for as long as the dependency is down.
    if (send.deadlineAt === Infinity) send.expiresAt = now + timeoutMillis
    this.#time = call.state.time
    return Effect.flatMap(this.#room.awaitTurn(call, gate, send) as Effect.Effect<void>, () => {
      if (this.forced !== "open") return proceed()
      dependency.ended(send, NOT_SENT, call.now())
      gate.leave(send, call.now())
      return this.#refuseAsForced(call)
    })
  }

  #ended(dependency: Dependency, send: Send, call: Call, exit: AnyExit): void {
    const own = call.verdict(exit)
    const verdict = this.settings().perKey ? own : verdictForAllKeys(call, exit, own)
    const now = call.now()
    dependency.ended(send, endingOf(send, call, exit, verdict, now), now)
    call.whenReleased(exit, (last) => {
      const releasedAt = call.now()
      if (verdict === "success" && last === "transient") dependency.ended(send, FAILED_LATER, releasedAt)
      this.#showInFlight(--this.#inFlight)
      dependency.gate.leave(send, releasedAt)
    })
    // A result that stays open keeps its permits, but its answer may have changed what the rules allow.
    if (send.state === "admitted") dependency.gate.drain(now)
  }

  #refuseAsForced(call: Call): Effect.Effect<never> {
    const refused: Effect.Effect<never, unknown> = this.reporter.refuse(call, BreakerOpen, {})
    return refused as Effect.Effect<never>
  }

  #refuse(call: Call, { error, retryAfterMillis }: Denial): Effect.Effect<never> {
    const retryAfter = Duration.millis(Math.ceil(retryAfterMillis))
    const refused: Effect.Effect<never, unknown> =
      error === "BreakerOpen"
        ? this.reporter.refuse(call, BreakerOpen, { retryAfter })
        : this.reporter.refuse(call, Overloaded, { reason: "max-wait", retryAfter })
    return refused as Effect.Effect<never>
  }
}

const endingOf = (send: Send, call: Call, exit: AnyExit, verdict: Verdict, now: number): Ending => {
  // Time that an inner stage kept the attempt back, or that this process was paused, is not the dependency's.
  const startedAt = Math.max(send.sentAt, call.workStartedAt ?? now)
  const ownMillis = Math.max(0, now - startedAt - call.state.time.pausedMillisSince(startedAt, now))
  const millis = call.isPacedByCaller ? undefined : ownMillis
  if (verdict === "success") return { kind: "succeeded", millis, isFault: false, retryAfterMillis: 0 }
  // An error that nothing recognises says nothing about the dependency.
  const isFault = verdict === "transient"
  if (isInterruption(exit) || originOf(errorOf(exit)) !== undefined) {
    return { kind: "cut", millis, isFault, retryAfterMillis: 0 }
  }
  // A wait that a call inside the work was asked for speaks of another dependency.
  const askedMillis = isFault ? call.waitAskedBy(exit) : 0
  const retryAfterMillis = askedMillis === Infinity ? 0 : askedMillis
  return { kind: isFault ? "failed" : "ignored", millis, isFault, retryAfterMillis }
}
