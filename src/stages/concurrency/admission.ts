/**
 * Takes calls through semaphores: one for all of them, or one for each key in use. It is the whole of a concurrency stage
 * but for its options, so any stage that needs local permits can hold one.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { PrioritySemaphore, type SemaphoreSettings, Ticket } from "./semaphore.js"
import type { Rejection } from "../../lib/waitQueue.js"
import type { Call } from "../../kernel/call.js"
import { Overloaded } from "../../kernel/errors.js"
import { afterwards } from "../../kernel/chain.js"
import { keyOverloads } from "../../kernel/keyLimit.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { Time } from "../../kernel/time.js"
import { rankOf, WaitingRoom } from "../../kernel/waitingRoom.js"

/** The settings of one semaphore, and for a limit that learns, its view of the calls that pass. */
export interface LimitSource extends SemaphoreSettings {
  /** Told of each admission. What it returns is told how that call ended, before its permits go back. */
  watch?(call: Call, inFlight: number): (exit: Exit.Exit<unknown, unknown>) => void
  /** Told after each change to its semaphore. */
  changed?(semaphore: PrioritySemaphore): void
}

export interface AdmissionSettings {
  readonly perKey: boolean
  /** The most keys that may have calls running or waiting at once. */
  readonly maxKeys: number
  /** Asked when a key comes into use, and again after `configure`. Without `perKey`, the key is `undefined`. */
  readonly limitOf: (key: string | undefined, now: number) => LimitSource
}

/** Notes a refusal by a key's own semaphore, which a server may blame on that caller. */
const asKeysOwn = <A>(key: string | undefined, entry: Effect.Effect<A, Overloaded>): Effect.Effect<A, Overloaded> =>
  key === undefined ? entry : Effect.tapError(entry, (error) => Effect.sync(() => keyOverloads.add(error)))

export class Admission {
  /** Permits in use, over all keys. */
  inFlight = 0

  #settings: AdmissionSettings
  /** The semaphores in use. That of calls without a key is kept when idle, to spare the usual case an allocation. */
  readonly #semaphores = new Map<string | undefined, PrioritySemaphore<LimitSource>>()
  /** The clock of the latest call, for changes that come from outside any call. */
  #time: Time | undefined
  readonly #reporter: Reporter
  readonly #showInFlight: Update
  readonly #room: WaitingRoom

  constructor(reporter: Reporter, settings: AdmissionSettings) {
    this.#reporter = reporter
    this.#settings = settings
    this.#showInFlight = reporter.gauge(gauges.inFlight)
    this.#room = new WaitingRoom(reporter)
    this.#showInFlight(0)
  }

  get queued(): number {
    return this.#room.size
  }

  /** The keys that have calls running or waiting. */
  get keys(): number {
    return this.#semaphores.size - (this.#semaphores.get(undefined)?.isIdle === true ? 1 : 0)
  }

  /** Calls that run or wait stay as they are. A higher limit admits waiters at once. */
  configure(settings: AdmissionSettings): void {
    this.#settings = settings
    const now = this.#time?.now() ?? 0
    for (const [key, semaphore] of this.#semaphores) {
      semaphore.settings = settings.limitOf(key, now)
      this.#change(key, semaphore, () => semaphore.drain(now))
    }
  }

  /** Admits the waiters of a key whose source has raised its limit. */
  drain(key: string | undefined): void {
    const semaphore = this.#semaphores.get(key)
    if (semaphore !== undefined) this.#change(key, semaphore, () => semaphore.drain(this.#time?.now() ?? 0))
  }

  /** The `run` of a cooperative stage. A call that `hasLease` is only counted. */
  run<A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call,
    hasLease = false
  ): Effect.Effect<A, E | Overloaded, R> {
    const { maxKeys, perKey, limitOf } = this.#settings
    const now = (this.#time = call.state.time).now()
    const key = perKey ? call.key : undefined
    let known = this.#semaphores.get(key)
    if (known === undefined) {
      if (this.keys >= maxKeys) return this.#reporter.refuse(call, Overloaded, { reason: "keys" })
      this.#semaphores.set(key, (known = new PrioritySemaphore(limitOf(key, now))))
    }
    const semaphore = known
    const turnKey = semaphore.settings.fair === true ? call.key : undefined
    const ticket = new Ticket(call.permits, rankOf(call), now + call.remainingMillis(), turnKey)
    this.#change(key, semaphore, () =>
      hasLease ? semaphore.admit(ticket) : semaphore.enter(ticket, call.mayWait, now)
    )
    if (ticket.state !== "admitted" && ticket.state !== "waiting") {
      return asKeysOwn(key, this.#room.refuse(call, ticket.state as Rejection))
    }

    let report: ((exit: Exit.Exit<unknown, unknown>) => void) | undefined
    const proceed = () => {
      if (ticket.permits > 0) report = semaphore.settings.watch?.(call, semaphore.inFlight)
      return next(call)
    }
    return afterwards(
      ticket.state === "admitted" ? proceed() : Effect.flatMap(this.#wait(key, semaphore, ticket, call), proceed),
      (exit) => {
        report?.(exit)
        const release = () => this.#change(key, semaphore, () => semaphore.leave(ticket, call.now()))
        if (ticket.state !== "admitted" || !call.handOver(exit, release)) release()
      }
    )
  }

  /** Succeeds once the ticket is admitted with time left. However it ends, the caller gives the ticket back. */
  #wait(
    key: string | undefined,
    semaphore: PrioritySemaphore<LimitSource>,
    ticket: Ticket,
    call: Call
  ): Effect.Effect<void, Overloaded> {
    const admitted = this.#room.awaitAdmission(call, ticket, (outcome) =>
      this.#change(key, semaphore, () => semaphore.reject(ticket, outcome, call.now()))
    )
    return asKeysOwn(key, admitted)
  }

  /** Every change to a semaphore goes through here, which keeps the totals and drops the semaphore of a key that falls idle. */
  #change(key: string | undefined, semaphore: PrioritySemaphore<LimitSource>, change: () => void): void {
    const { inFlight } = semaphore
    change()
    if (key !== undefined && semaphore.isIdle && this.#semaphores.get(key) === semaphore) this.#semaphores.delete(key)
    if (semaphore.inFlight !== inFlight) {
      this.inFlight = semaphore.isIdle && this.keys === 0 ? 0 : this.inFlight + semaphore.inFlight - inFlight
      this.#showInFlight(this.inFlight)
    }
    semaphore.settings.changed?.(semaphore)
  }
}
