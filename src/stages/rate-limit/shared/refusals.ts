/**
 * Keys that the store has refused, remembered until their turn, so that a client that keeps asking does not load it.
 */
import { KeyTable } from "../../../lib/keyTable.js"
import type { Reservation } from "./ledger.js"
import type { Limits, Usage } from "../algorithms/limits.js"
import type { Standing } from "../decision.js"
import type { Ask, Ticket } from "./operations.js"

/** The store's decision, or one inferred from an earlier one. Its instants are on the store's clock. */
export interface Ruling extends Standing {
  readonly turn: number
  readonly isGranted: boolean
  readonly ticket: Ticket | undefined
}

interface Refusal {
  readonly cost: number
  /** On this process's clock. It errs early, so that a caller who waits as long as it was told is not refused here. */
  readonly until: number
  /** The store's turn for `cost`, until something more is spent. */
  readonly turn: number | undefined
  readonly usage: Usage
  readonly lastCharge: number
  /** The store's clock less this process's. */
  readonly offset: number
}

/** When the question left and when its answer came. */
export interface RoundTrip {
  readonly sentAt: number
  readonly receivedAt: number
}

const idOf = (key: string | undefined): string => (key === undefined ? "" : `:${key}`)

export class Refusals {
  readonly #limits: Limits
  readonly #known: KeyTable<Refusal>

  constructor(limits: Limits, maxKeys: number) {
    this.#limits = limits
    this.#known = new KeyTable({ maxKeys, idleAt: ({ until }) => until })
  }

  /** The refusal that the store would give, if that is certain. */
  recall(key: string | undefined, { cost, patience }: Ask, localNow: number): Ruling | undefined {
    const known = this.#known.size === 0 ? undefined : this.#known.get(idOf(key))
    if (known === undefined) return undefined
    if (known.until <= localNow) this.forget(key)
    if (cost < known.cost || known.until - localNow <= patience) return undefined
    const { lastCharge, offset, usage } = known
    const limits = this.#limits
    const now = localNow + offset
    const turn =
      (cost === known.cost ? known.turn : undefined) ?? limits.turnOf(usage, cost, Math.max(lastCharge, now + 1))
    return { limits, usage, now, isSpokenFor: lastCharge > now, turn, isGranted: false, ticket: undefined }
  }

  /** Takes note of the store's answer, and returns it as a ruling. */
  learn(key: string | undefined, cost: number, answer: Reservation<Ticket>, trip: RoundTrip): Ruling {
    const { isGranted, now, tallies, ticket, turn } = answer
    const limits = this.#limits
    const usage = limits.fromTallies(tallies)
    const lastCharge = tallies.reduce((latest, { at }) => Math.max(latest, at), -Infinity)
    const offset = now - trip.receivedAt
    if (!isGranted) {
      const refusal = { cost, until: trip.sentAt + (turn - now), turn, usage, lastCharge, offset }
      this.#known.set(idOf(key), refusal, trip.receivedAt)
    } else if (cost > 0 && this.#known.size > 0) {
      const known = this.#known.peek(idOf(key))
      if (known) this.#known.set(idOf(key), { ...known, turn: undefined, usage, lastCharge, offset }, trip.receivedAt)
    }
    return { limits, usage, now, isSpokenFor: lastCharge > now, turn, isGranted, ticket }
  }

  forget(key: string | undefined): void {
    this.#known.delete(idOf(key))
  }
}
