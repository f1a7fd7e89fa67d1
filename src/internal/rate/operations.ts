/**
 * The two things that a shared rate limiter asks of its store.
 */
import { accountIds, type Ledger, type Reservation, reserve } from "../../core/rate/ledger.js"
import type { Limits } from "../../core/rate/limits.js"
import { type Tally, toleranceOf } from "../../core/rate/meter.js"
import type { Operation } from "../store/operation.js"
import { GIVE_BACK, RESERVE } from "./lua.js"

/** A function from the embedded store, or text from Redis. Each goes back only to the store that made it. */
export type Ticket = (() => void) | string

export interface Ask {
  readonly cost: number
  /** The longest wait for a turn, in microseconds. */
  readonly patience: number
}

export type Reserve = Operation<Ask, Reservation<Ticket>>

const tallyOf = (text: string): Tally => {
  const [at, used, previous] = text.split(" ")
  return { at: Number(at), used: Number(used), previous: Number(previous) }
}

export const reserveIn = ({ meters, rules }: Limits): Reserve => {
  const ids = accountIds(rules)
  return {
    inMemory: (cell, ask, now) => {
      const { fullAt, ...reservation } = reserve((cell.value ??= new Map()) as Ledger, meters, ids, ask, now)
      if (reservation.isGranted && ask.cost > 0) cell.expiresAt = Math.max(cell.expiresAt, fullAt)
      return reservation
    },
    lua: RESERVE,
    parameters: rules.flatMap((rule, index) => [
      ids[index]!,
      rule.algorithm.endsWith("bucket") ? "bucket" : rule.algorithm,
      ...[rule.limit, rule.perMicros, rule.capacity, toleranceOf(rule)].map(String)
    ]),
    encode: ({ cost, patience }) => [String(cost), String(Math.min(patience, Number.MAX_SAFE_INTEGER))],
    decode: (reply) => {
      const [granted, now, turn, ticket, ...tallies] = reply.split("|")
      return {
        now: Number(now),
        turn: Number(turn === "" ? now : turn),
        isGranted: granted === "1",
        tallies: tallies.map(tallyOf),
        ticket: ticket === "" ? undefined : ticket
      }
    }
  }
}

export const giveBack: Operation<Ticket, void> = {
  inMemory: (_cell, ticket) => (ticket as () => void)(),
  lua: GIVE_BACK,
  parameters: [],
  encode: (ticket) => [ticket as string],
  decode: () => undefined
}
