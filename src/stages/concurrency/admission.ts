/**
 * Takes calls through gates: one for all of them, or one for each key in use. It is the whole of a concurrency stage
 * but for its options, so any stage that needs local permits can hold one.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { PrioritySemaphore, type SemaphoreSettings, type Rejection, Ticket } from "./semaphore.js"
import { levels } from "../../kernel/context.js"
import type { Call } from "../../kernel/call.js"
import { Overloaded } from "../../kernel/errors.js"
import { afterwards } from "../../kernel/chain.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import { type Time, timeOf } from "../../kernel/time.js"

/** The settings of one gate, and for a limit that learns, its view of the calls that pass. */
export interface LimitSource extends SemaphoreSettings {
  /** Told of each admission. What it returns is told how that call ended, before its permits go back. */
  watch?(call: Call, inFlight: number): (exit: Exit.Exit<unknown, unknown>) => void
  /** Told after each change to its gate. */
  changed?(gate: PrioritySemaphore): void
}

export interface AdmissionSettings {
  readonly perKey: boolean
  /** The most keys that may have calls running or waiting at once. */
  readonly maxKeys: number
  /** Asked when a key comes into use, and again after `configure`. Without `perKey`, the key is `undefined`. */
  readonly regulatorOf: (key: string | undefined, now: number) => LimitSource
}

export class Admission {
  /** Permits in use and calls waiting, over all keys. */
  inFlight = 0
  queued = 0

  #settings: AdmissionSettings
  /** The gates in use. That of calls without a key is kept when idle, to spare the usual case an allocation. */
  readonly #gates = new Map<string | undefined, PrioritySemaphore<LimitSource>>()
  /** The clock of the latest call, for changes that come from outside any call. */
  #time: Time | undefined
  readonly #reporter: Reporter
  readonly #showInFlight: Update
  readonly #showQueued: Update

  constructor(reporter: Reporter, settings: AdmissionSettings) {
    this.#reporter = reporter
    this.#settings = settings
    this.#showInFlight = reporter.gauge(gauges.inFlight)
    this.#showQueued = reporter.gauge(gauges.queueDepth)
    this.#showInFlight(0)
    this.#showQueued(0)
  }

  /** The keys that have calls running or waiting. */
  get keys(): number {
    return this.#gates.size - (this.#gates.get(undefined)?.isIdle === true ? 1 : 0)
  }

  /** Calls that run or wait stay as they are. A higher limit admits waiters at once. */
  configure(settings: AdmissionSettings): void {
    this.#settings = settings
    const now = this.#time?.now() ?? 0
    for (const [key, gate] of this.#gates) {
      gate.settings = settings.regulatorOf(key, now)
      this.#change(key, gate, () => gate.drain(now))
    }
  }

  /** Admits the waiters of a key whose regulator has raised its limit. */
  drain(key: string | undefined): void {
    const gate = this.#gates.get(key)
    if (gate !== undefined) this.#change(key, gate, () => gate.drain(this.#time?.now() ?? 0))
  }

  /** The `run` of a cooperative stage. A call that `hasLease` is only counted. */
  run<A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call,
    hasLease = false
  ): Effect.Effect<A, E | Overloaded, R> {
    const { maxKeys, perKey, regulatorOf } = this.#settings
    const now = (this.#time = call.state.time).now()
    const key = perKey ? call.key : undefined
    let known = this.#gates.get(key)
    if (known === undefined) {
      if (this.keys >= maxKeys) return this.#reporter.refuse(call, Overloaded, { reason: "keys" })
      this.#gates.set(key, (known = new PrioritySemaphore(regulatorOf(key, now))))
    }
    const gate = known
    const ticket = new Ticket(call.permits, levels.indexOf(call.priority), now + call.remainingMillis())
    this.#change(key, gate, () => (hasLease ? gate.admit(ticket) : gate.enter(ticket, call.mayWait, now)))
    if (ticket.state !== "admitted" && ticket.state !== "waiting") return this.#refuse(call, ticket.state as Rejection)

    let report: ((exit: Exit.Exit<unknown, unknown>) => void) | undefined
    const proceed = () => {
      if (ticket.permits > 0) report = gate.settings.watch?.(call, gate.inFlight)
      return next(call)
    }
    return afterwards(
      ticket.state === "admitted" ? proceed() : Effect.flatMap(this.#wait(key, gate, ticket, call, now), proceed),
      (exit) => {
        report?.(exit)
        const release = () => this.#change(key, gate, () => gate.leave(ticket, call.now()))
        if (ticket.state !== "admitted" || !call.handOver(exit, release)) release()
      }
    )
  }

  /** Succeeds once the ticket is admitted with time left. However it ends, the caller gives the ticket back. */
  #wait(
    key: string | undefined,
    gate: PrioritySemaphore<LimitSource>,
    ticket: Ticket,
    call: Call,
    queuedAt: number
  ): Effect.Effect<void, Overloaded> {
    let cancelTimer: (() => void) | undefined
    const expire = () => this.#change(key, gate, () => gate.reject(ticket, "max-wait", call.now()))
    const turn = Effect.withFiberRuntime<void>((fiber) =>
      Effect.async((resume) => {
        if (ticket.state !== "waiting") return resume(Effect.void)
        ticket.wake = () => resume(Effect.void)
        if (ticket.expiresAt === Infinity) return
        cancelTimer = timeOf(fiber).setTimer(fiber, ticket.expiresAt - call.now(), expire)
      })
    )
    const waited = afterwards(call.wait(turn), () => {
      cancelTimer?.()
      this.#reporter.emit(call, { _tag: "Queued", waitMillis: call.now() - queuedAt })
    })
    return Effect.flatMap(waited, () => {
      // The deadline can pass between the gate's decision and this fiber's turn to run.
      if (call.remainingMillis() <= 0) return this.#refuse(call, "deadline")
      return ticket.state === "admitted" ? Effect.void : this.#refuse(call, ticket.state as Rejection)
    })
  }

  #refuse(call: Call, reason: Rejection): Effect.Effect<never, Overloaded> {
    if (reason !== "deadline") return this.#reporter.refuse(call, Overloaded, { reason })
    // Under a `Timeout` of the same policy the wait fails with `TimedOut`, whichever of the two noticed first.
    return Effect.flatMap(call.wait(Effect.void), () => this.#reporter.refuse(call, Overloaded, { reason }))
  }

  /** Every change to a gate goes through here, which keeps the totals and drops the gate of a key that falls idle. */
  #change(key: string | undefined, gate: PrioritySemaphore<LimitSource>, change: () => void): void {
    const { inFlight, queued } = gate
    change()
    if (key !== undefined && gate.isIdle && this.#gates.get(key) === gate) this.#gates.delete(key)
    if (gate.queued !== queued) this.#showQueued((this.queued += gate.queued - queued))
    if (gate.inFlight !== inFlight) {
      this.inFlight = gate.isIdle && this.keys === 0 ? 0 : this.inFlight + gate.inFlight - inFlight
      this.#showInFlight(this.inFlight)
    }
    gate.settings.changed?.(gate)
  }
}
