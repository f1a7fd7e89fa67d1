/**
 * The two things that a shared rate limiter asks of its store.
 */
import { accountIds, type Ledger, type Reservation, reserve } from "./ledger.js"
import type { Limits } from "../algorithms/limits.js"
import { type Tally, toleranceOf } from "../algorithms/meter.js"
import type { Operation } from "../../../store/operation.js"
import { GIVE_BACK, reserveLua } from "./lua.js"

/** A function from the embedded store, or bytes from Redis. Each goes back only to the store that made it. */
export type Ticket = (() => void) | Uint8Array

export interface Ask {
  readonly cost: number
  /** The longest wait for a turn, in microseconds. */
  readonly patience: number
}

export type Reserve = Operation<Ask, Reservation<Ticket>>

/** Three doubles. The head of a reply is as long as a tally. */
const RECORD_BYTES = 24

const decodeReservation = (reply: Uint8Array, ruleCount: number): Reservation<Ticket> => {
  const view = new DataView(reply.buffer, reply.byteOffset, reply.byteLength)
  const read = (offset: number) => view.getFloat64(offset, true)
  const ticketAt = (ruleCount + 1) * RECORD_BYTES
  const tallies: Array<Tally> = []
  for (let offset = RECORD_BYTES; offset < ticketAt; offset += RECORD_BYTES) {
    tallies.push({ at: read(offset), used: read(offset + 8), previous: read(offset + 16) })
  }
  // A copy, since the reply is a view into all that the socket gave at once.
  const ticket = reply.length > ticketAt ? Uint8Array.from(reply.subarray(ticketAt)) : undefined
  return { isGranted: read(0) === 1, now: read(8), turn: read(16), tallies, ticket }
}

/** Accounts with another `prefix` are a separate count of the same limits, under the same key. */
export const reserveIn = ({ meters, rules }: Limits, prefix = ""): Reserve => {
  const ids = accountIds(rules).map((id) => prefix + id)
  return {
    inMemory: (cell, ask, now) => {
      const { fullAt, ...reservation } = reserve((cell.value ??= new Map()) as Ledger, meters, ids, ask, now)
      if (reservation.isGranted && ask.cost > 0) cell.expiresAt = Math.max(cell.expiresAt, fullAt)
      return reservation
    },
    lua: reserveLua(rules.map(({ algorithm }) => algorithm)),
    parameters: rules.flatMap((rule, index) => [
      ids[index]!,
      ...[rule.limit, rule.perMicros, rule.capacity, toleranceOf(rule)].map(String)
    ]),
    encode: ({ cost, patience }) => [String(cost), String(Math.min(patience, Number.MAX_SAFE_INTEGER))],
    decode: (reply) => decodeReservation(reply, rules.length)
  }
}

export const giveBack: Operation<Ticket, void> = {
  inMemory: (_cell, ticket) => (ticket as () => void)(),
  lua: GIVE_BACK,
  parameters: [],
  encode: (ticket) => [ticket as Uint8Array],
  decode: () => undefined
}
