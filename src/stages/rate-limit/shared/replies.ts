/**
 * The store's replies. A refusal is remembered for a moment, so that a client that keeps asking does not load the store.
 */
import { KeyTable } from "../../../lib/keyTable.js"
import { type Cost, covers } from "../algorithms/cost.js"
import type { Limits } from "../algorithms/limits.js"
import type { Standing } from "../decision.js"
import type { Marks, Reservation } from "./ledger.js"
import type { Ask, Reversal } from "./operations.js"

/** The longest that this instance can miss another's refund or reset. */
const REMEMBERED_MICROS = 100_000

/** The store's decision, or one inferred from an earlier one. Its instants are on the store's clock. */
export interface Reply extends Standing, Marks {
  readonly turn: number
  readonly isGranted: boolean
  readonly reversal: Reversal | undefined
  /** No newcomer's turn is earlier. */
  readonly takenUntil: number
}

export const replyOf = (limits: Limits, answer: Reservation<Reversal>): Reply => {
  const { isGranted, now, openAt, resets, tallies, reversal, turn } = answer
  const takenUntil = tallies.reduce((latest, { at }) => Math.max(latest, at), openAt)
  const usage = limits.fromTallies(tallies)
  return { limits, usage, now, openAt, resets, isSpokenFor: takenUntil > now, takenUntil, turn, isGranted, reversal }
}

interface Remembered {
  readonly cost: Cost
  /** On this process's clock. It errs early, so that a caller who waits as long as it was told is not refused here. */
  readonly until: number
  /** From then on the store is asked again, and this serves only if it does not answer. */
  readonly staleAt: number
  /** The latest reply on the key: this refusal, or a lighter cost that was granted since. */
  readonly reply: Reply
  /** The store's clock less this process's. */
  readonly offset: number
}

export class RefusedKeys {
  readonly #known: KeyTable<Remembered>

  constructor(maxKeys: number) {
    this.#known = new KeyTable({ maxKeys, idleAt: ({ until }) => until })
  }

  /** The refusal that the store would give. */
  recall(
    key: string | undefined,
    limits: Limits,
    { cost, patience }: Ask,
    localNow: number,
    mayBeStale = false
  ): Reply | undefined {
    const known = this.#known.get(key)
    if (known === undefined) return undefined
    const { offset, reply, staleAt, until } = known
    if (until <= localNow) this.forget(key)
    if (reply.limits !== limits || (staleAt <= localNow && !mayBeStale)) return undefined
    if (!covers(cost, known.cost) || until - localNow <= patience) return undefined
    const { takenUntil, usage } = reply
    const now = localNow + offset
    const isSame = !reply.isGranted && covers(known.cost, cost)
    const turn = isSame ? reply.turn : limits.turnOf(usage, cost, Math.max(takenUntil, now + 1))
    return { ...reply, now, isSpokenFor: takenUntil > now, turn, isGranted: false, reversal: undefined }
  }

  learn(key: string | undefined, cost: Cost, reply: Reply, sentAt: number, receivedAt: number): void {
    const offset = reply.now - receivedAt
    if (!reply.isGranted) {
      const until = sentAt + (reply.turn - reply.now)
      const staleAt = sentAt + REMEMBERED_MICROS
      this.#known.set(key, { cost, until, staleAt, reply, offset }, receivedAt)
    } else {
      const known = this.#known.peek(key)
      if (known === undefined || reply.limits.isFree(cost)) return
      if (known.reply.limits !== reply.limits || covers(cost, known.cost)) this.forget(key)
      else this.#known.set(key, { ...known, reply, offset }, receivedAt)
    }
  }

  forget(key: string | undefined): void {
    this.#known.delete(key)
  }
}
