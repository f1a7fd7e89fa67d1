/**
 * Keeps attempts waiting in this process, where waiting costs the dependency nothing, until some rules let them go.
 * `WaitingBreaker`, `Pacing` and `DeadlineLimit` are each a send queue with one rule. `Auto` has one with all three, so
 * that a call waits in one place under one bound, and every rule is asked at the moment when it is sent.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { Call } from "../../kernel/call.js"
import { afterwards, type Details } from "../../kernel/chain.js"
import { BreakerOpen, Overloaded } from "../../kernel/errors.js"
import { forcedProblem, type Problem, problemIf } from "../../kernel/health.js"
import { verdictForAllKeys } from "../../kernel/keyLimit.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import type { Forced } from "../../kernel/policyState.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { Time } from "../../kernel/time.js"
import { WaitingRoom } from "../../kernel/waitingRoom.js"
import { endingOf, sendOf } from "./attempts.js"
import { Dependency } from "./dependency.js"
import { inherits, noteSent, sendAround } from "./nesting.js"
import { PerKey, type WaitingSettings } from "./perKey.js"
import type { Denial, Ending, RuleMaker, Send } from "./traffic.js"

const FAILED_LATER: Ending = { kind: "failed", millis: undefined, isFault: true, retryAfterMillis: 0 }
const NOT_SENT: Ending = { kind: "ignored", millis: undefined, isFault: false, retryAfterMillis: 0 }
const FORCED_OPEN: Denial = { error: "BreakerOpen" }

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
    private readonly makers: ReadonlyArray<RuleMaker>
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
    if (this.forced !== undefined) return [forcedProblem(this.forced)]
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
    for (const { forced } of this.makers) forced?.(state === "open")
  }

  /** The `run` of a cooperative stage. Its errors are `Overloaded`, and `BreakerOpen` if a rule asks for that. */
  readonly run = <A, E, R>(next: (call: Call) => Effect.Effect<A, E, R>, call: Call): Effect.Effect<A, E, R> => {
    if (!(Number.isFinite(call.permits) && call.permits >= 0)) {
      return this.#room.refuse(call, "permits") as Effect.Effect<never>
    }
    if (this.forced === "open") return this.#refuse(call, FORCED_OPEN)
    const now = call.now()
    const dependency = this.dependencies.of(call)
    const outer = sendAround(call, dependency)
    const isPaused = now < dependency.traffic.pausedUntil
    if (outer !== undefined && !isPaused && inherits(call, outer)) return this.#attempt(next, call, dependency, outer)

    const { gate } = dependency
    const isLaterStep = dependency.requests.isBegun(call)
    if (isLaterStep) dependency.traffic.laterStepAt = now
    const send = sendOf(call, now, isLaterStep)
    const { maxWaiting, timeoutMillis } = this.settings()
    send.canWait = call.mayWait && this.#room.size < maxWaiting
    const proceed = () => {
      this.#showInFlight(++this.#inFlight)
      noteSent(call, send, dependency)
      return this.#attempt(next, call, dependency, send)
    }
    dependency.arrived(send, now)
    if (dependency.tryAdmit(send, now)) return proceed()

    // The refusal of one nested call could interrupt the one that has taken over a probe.
    const denial = outer !== undefined && call.mayWait ? undefined : dependency.deny(send.deadlineAt, call.mayWait, now)
    if (denial !== undefined) return this.#refuse(call, denial)
    const turn = this.#room.enter(call, gate, send, maxWaiting) as Effect.Effect<void>
    // Without a deadline, the call would wait for as long as the dependency is down.
    if (send.deadlineAt === Infinity) send.expiresAt = now + timeoutMillis
    this.#time = call.state.time
    return Effect.flatMap(turn, () => {
      if (this.forced !== "open") return proceed()
      dependency.ended(send, NOT_SENT, call.now())
      gate.leave(send, call.now())
      return this.#refuse(call, FORCED_OPEN)
    })
  }

  #attempt<A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call,
    dependency: Dependency,
    send: Send
  ): Effect.Effect<A, E, R> {
    send.holder = call.state
    return afterwards(next(call), (exit) => send.holder === call.state && this.#ended(dependency, send, call, exit))
  }

  #ended(dependency: Dependency, send: Send, call: Call, exit: Exit.Exit<unknown, unknown>): void {
    send.holder = undefined
    const own = call.verdict(exit)
    const verdict = this.settings().perKey ? own : verdictForAllKeys(call, exit, own)
    const now = call.now()
    if (verdict === "success" && dependency.gate.queued > 0) dependency.requests.noteBegun(call)
    dependency.ended(send, endingOf(send, call, exit, verdict, now), now)
    call.whenReleased(exit, (last) => {
      if (verdict === "success" && last === "transient") dependency.ended(send, FAILED_LATER, call.now())
      this.#showInFlight(--this.#inFlight)
    })
    // An open body or stream is no load to the rules: it has passed the dependency's queue, and may be idle for hours.
    dependency.gate.leave(send, now)
  }

  #refuse(call: Call, { error, retryAfterMillis }: Denial): Effect.Effect<never> {
    const wait = retryAfterMillis === undefined ? {} : { retryAfter: Duration.millis(Math.ceil(retryAfterMillis)) }
    const refused: Effect.Effect<never, unknown> =
      error === "BreakerOpen"
        ? this.reporter.refuse(call, BreakerOpen, wait)
        : this.reporter.refuse(call, Overloaded, { reason: "max-wait", ...wait })
    return refused as Effect.Effect<never>
  }
}
