/**
 * Takes calls through semaphores: one for all of them, or one for each key in use. It is the whole of a concurrency stage
 * but for its options, so any stage that needs local permits can hold one.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { PrioritySemaphore, type SemaphoreSettings } from "./semaphore.js"
import type { Call } from "../../kernel/call.js"
import { Overloaded } from "../../kernel/errors.js"
import { afterwards } from "../../kernel/chain.js"
import { keyOverloads } from "../../kernel/keyLimit.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { Time } from "../../kernel/time.js"
import { ticketOf, WaitingRoom } from "../../kernel/waitingRoom.js"
import type { Ticket } from "../../lib/gate.js"

/** The settings of one semaphore, and for a limit that learns, its view of the calls that pass. */
export interface LimitSource extends SemaphoreSettings {
  /** Told of each admission. What it returns is told how that call ended, before its permits go back. */
  watch?(call: Call, inFlight: number, ticket: Ticket): (exit: Exit.Exit<unknown, unknown>) => void
  /** Told after each change to its semaphore. */
  changed?(semaphore: PrioritySemaphore): void
}

export interface PermitSettings {
  readonly perKey: boolean
  /** The most keys that may have calls running or waiting at once. */
  readonly maxKeys: number
  /** Asked when a key comes into use, and again after `configure`. The common semaphore's key is `undefined`. */
  readonly limitOf: (key: string | undefined, now: number) => LimitSource
}

/** Notes a refusal by a key's own semaphore, which a server may blame on that caller. */
const asKeysOwn = <A>(entry: Effect.Effect<A, Overloaded>): Effect.Effect<A, Overloaded> =>
  Effect.tapError(entry, (error) => Effect.sync(() => keyOverloads.add(error)))

/** The semaphore of one key, which tells its owner of every change. */
class KeySemaphore extends PrioritySemaphore<LimitSource> {
  /** Its part of the owner's `inFlight`. */
  counted = 0

  constructor(
    readonly key: string | undefined,
    source: LimitSource,
    private readonly onChange: (semaphore: KeySemaphore) => void
  ) {
    super(source)
  }

  changed(): void {
    this.onChange(this)
  }
}

export class Permits {
  /** Permits in use, over all keys. */
  inFlight = 0

  #settings: PermitSettings
  /** The semaphores in use. That of calls without a key is kept when idle, to spare the usual case an allocation. */
  readonly #semaphores = new Map<string | undefined, KeySemaphore>()
  /** The clock of the latest call, for changes that come from outside any call. */
  #time: Time | undefined
  readonly #reporter: Reporter
  readonly #showInFlight: Update
  readonly #room: WaitingRoom

  /** `keyOf` names a call's semaphore. */
  constructor(
    reporter: Reporter,
    settings: PermitSettings,
    private readonly keyOf: (call: Call, perKey: boolean) => string | undefined = (call, perKey) =>
      perKey ? call.key : undefined
  ) {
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
    return this.#semaphores.size - (this.#semaphores.get(undefined)?.gate.isIdle === true ? 1 : 0)
  }

  /** Calls that run or wait stay as they are. A higher limit admits waiters at once. */
  configure(settings: PermitSettings): void {
    this.#settings = settings
    const now = this.#time?.now() ?? 0
    for (const [key, semaphore] of this.#semaphores) {
      semaphore.gate.order = settings.limitOf(key, now)
      semaphore.gate.drain(now)
    }
  }

  /** Admits the waiters of a key whose source has raised its limit. */
  drain(key: string | undefined): void {
    this.#semaphores.get(key)?.gate.drain(this.#time?.now() ?? 0)
  }

  /** The `run` of a cooperative stage. A call that `hasLease` is only counted. */
  run<A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call,
    hasLease = false
  ): Effect.Effect<A, E | Overloaded, R> {
    const { maxKeys, perKey, limitOf } = this.#settings
    this.#time = call.state.time
    const now = call.now()
    const key = this.keyOf(call, perKey)
    let known = this.#semaphores.get(key)
    if (known === undefined) {
      if (this.keys >= maxKeys) return this.#reporter.refuse(call, Overloaded, { reason: "keys" })
      this.#semaphores.set(key, (known = new KeySemaphore(key, limitOf(key, now), this.#changed)))
    }
    const semaphore = known
    const { gate } = semaphore
    const ticket = ticketOf(call, now, semaphore.settings.fair === true ? call.key : undefined)
    if (hasLease) gate.admit(ticket, now)
    else semaphore.enter(ticket, call.mayWait, now)

    const proceed = () => {
      const report = ticket.permits > 0 ? semaphore.settings.watch?.(call, gate.inFlight, ticket) : undefined
      return afterwards(next(call), (exit) => {
        report?.(exit)
        const release = () => gate.leave(ticket, call.now())
        if (!call.handOver(exit, release)) release()
      })
    }
    if (ticket.state === "admitted") return proceed()
    const entry = this.#room.awaitTurn(call, gate, ticket)
    return Effect.flatMap(perKey && call.key !== undefined ? asKeysOwn(entry) : entry, proceed)
  }

  /** Keeps the totals, and drops the semaphore of a key that falls idle. */
  readonly #changed = (semaphore: KeySemaphore): void => {
    const { counted, gate, key } = semaphore
    if (key !== undefined && gate.isIdle && this.#semaphores.get(key) === semaphore) this.#semaphores.delete(key)
    if (gate.inFlight !== counted) {
      semaphore.counted = gate.inFlight
      this.inFlight = gate.isIdle && this.keys === 0 ? 0 : this.inFlight + gate.inFlight - counted
      this.#showInFlight(this.inFlight)
    }
    semaphore.settings.changed?.(semaphore)
  }
}
