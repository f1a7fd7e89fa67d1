/**
 * The three things that a shared rate limiter asks of its store: to reserve a cost, to amend an allowance, and to take
 * turns back.
 */
import { doublesOf, packDoubles } from "../../../store/luaNumbers.js"
import type { Cell, Operation } from "../../../store/operation.js"
import type { Calendar } from "../algorithms/calendar.js"
import { amountOf, type Cost } from "../algorithms/cost.js"
import type { Limits } from "../algorithms/limits.js"
import type { Tally } from "../algorithms/meter.js"
import { allowingFor, leaseMicrosOf } from "./leaseTerms.js"
import { accountIds, type Amendment, Ledger, type Marks, type Reservation, type Undo } from "./ledger.js"
import { amendLua, GIVE_BACK, reserveLua } from "./lua.js"
import { PERIODS_AHEAD } from "./luaAlgorithms.js"

/** A function from the embedded store, or bytes from Redis. Each goes back only to the store that made it. */
export type Reversal = Undo | Uint8Array

export interface Ask {
  readonly cost: Cost
  /** The longest wait for a turn, in microseconds. */
  readonly patience: number
}

export interface Operations {
  readonly limits: Limits
  /** The limits that the store applies. They differ only with leasing. */
  readonly stored: Limits
  /** 0 without leasing. */
  readonly leaseMicros: number
  readonly reserve: Operation<Ask, Reservation<Reversal>>
  readonly amend: Operation<Amendment, Marks & { readonly now: number }>
}

const HEAD_DOUBLES = 5
const TALLY_DOUBLES = 3

const decodeReservation = (reply: Uint8Array, ruleCount: number): Reservation<Reversal> => {
  const read = doublesOf(reply)
  const end = HEAD_DOUBLES + ruleCount * TALLY_DOUBLES
  const tallies: Array<Tally> = []
  for (let index = HEAD_DOUBLES; index < end; index += TALLY_DOUBLES) {
    tallies.push({ at: read(index), used: read(index + 1), previous: read(index + 2) })
  }
  const [now, turn, isGranted] = [read(0), read(3), read(4) === 1]
  // A copy, since the reply is a view into all that the socket gave at once.
  const reversal = isGranted && turn > now ? Uint8Array.from(reply.subarray(end * 8)) : undefined
  return { now, resets: read(1), openAt: read(2), turn, isGranted, tallies, reversal }
}

/** They span the period before this one, the periods ahead, and two more for short months and a clock that is off. */
const BOUNDARIES = PERIODS_AHEAD + 5

/** Lua knows no time zones, so it is told where the periods around an instant begin. */
const boundariesOf = (calendar: Calendar, now: number): Uint8Array => {
  const boundaries = [calendar.spanOf(calendar.spanOf(now).start - 1).start]
  while (boundaries.length < BOUNDARIES) boundaries.push(calendar.spanOf(boundaries.at(-1)!).end)
  return packDoubles(boundaries)
}

const inLedger = <A>(cell: Cell, isSpared: boolean, apply: (ledger: Ledger) => A): A => {
  const ledger = (cell.value ??= new Ledger()) as Ledger
  const result = apply(ledger)
  cell.expiresAt = Math.max(cell.expiresAt, ledger.expiresAt)
  cell.isSpared ||= isSpared
  return result
}

const finite = (value: number): string => String(Math.min(value, Number.MAX_SAFE_INTEGER))

/** Accounts with another `prefix` are a separate count of the same limits, under the same key. */
export const operationsOf = (limits: Limits, prefix = "", leases = false): Operations => {
  const leaseMicros = leases ? leaseMicrosOf(limits) : 0
  const stored = leaseMicros === 0 ? limits : allowingFor(limits, leaseMicros)
  const { rules } = stored
  const ids = accountIds(limits.rules).map((id) => prefix + id)
  const parameters = rules.flatMap((rule, index) => [ids[index]!, rule.limit, rule.perMicros, rule.capacity]).join(" ")
  const units = [...new Set([undefined, ...limits.units])]
  const shapes = rules.map(({ algorithm, unit }) => ({ algorithm, unit: units.indexOf(unit) }))
  const amounts = (cost: Cost) => units.map((unit) => String(amountOf(cost, unit)))
  const calendarRules = rules.filter(({ calendar }) => calendar !== undefined)
  const hasCalendar = calendarRules.length > 0
  const boundaries = (now: number) => calendarRules.map(({ calendar }) => boundariesOf(calendar!, now))
  const mostPatience = PERIODS_AHEAD * Math.min(...calendarRules.map(({ perMicros }) => perMicros))
  // A grant that is read later than this is void, since the allowance that paid for it has refilled.
  const refillMicros = Math.max(...rules.map((rule) => rule.perMicros * Math.max(1, rule.capacity / rule.limit)))
  return {
    limits,
    stored,
    leaseMicros,
    reserve: {
      inMemory: (cell, { cost, patience }, now) =>
        inLedger(cell, hasCalendar, (ledger) =>
          ledger.reserve(stored, ids, cost, Math.min(patience, mostPatience), now)
        ),
      lua: reserveLua(shapes, units.length),
      parameters,
      encode: ({ cost, patience }, now) =>
        units.length === 1 && !hasCalendar
          ? [finite(patience), String(amountOf(cost, undefined))]
          : [finite(Math.min(patience, mostPatience)), ...amounts(cost), ...boundaries(now)],
      decode: (reply) => decodeReservation(reply, rules.length),
      validMillis: ({ patience }) => (patience + refillMicros) / 1000
    },
    amend: {
      inMemory: (cell, amendment, now) =>
        inLedger(cell, hasCalendar, (ledger) => ledger.amend(stored, ids, amendment, now)),
      lua: amendLua(shapes, units.length),
      parameters,
      encode: ({ blockMicros = 0, cost, isReset, stamp }, now) => [
        ...[stamp?.at ?? -1, stamp?.generation ?? -1, blockMicros, isReset === true ? 1 : 0].map(String),
        ...amounts(cost),
        ...boundaries(now)
      ],
      decode: (reply) => {
        const read = doublesOf(reply)
        return { now: read(0), resets: read(1), openAt: read(2) }
      }
    }
  }
}

/** Takes turns back in the order given, up to the first that cannot be. It answers how many it took. */
export const giveBack: Operation<ReadonlyArray<Reversal>, number> = {
  inMemory: (_cell, reversals) => {
    const failed = reversals.findIndex((undo) => !(undo as Undo)())
    return failed < 0 ? reversals.length : failed
  },
  lua: GIVE_BACK,
  parameters: "",
  // A zero ends each.
  encode: (reversals) => [Uint8Array.from(reversals.flatMap((reversal) => [...(reversal as Uint8Array), 0]))],
  decode: (reply) => doublesOf(reply)(0)
}
