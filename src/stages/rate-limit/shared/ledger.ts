/**
 * One key's usage in a shared store. Its callers wait in other processes, so a turn is reserved, and charged, when it
 * is asked for. Each rule has its own account, so instances whose rules differ share exactly the ones that they agree on.
 */
import type { Meter, Rule, Tally } from "../algorithms/meter.js"

interface Account {
  readonly state: unknown
  charges: number
}

export type Ledger = Map<string, Account>

export interface Reservation<Ticket> {
  /** The store's time. */
  readonly now: number
  /** When the cost fits. It has been charged if that is within the caller's patience. */
  readonly turn: number
  readonly isGranted: boolean
  /** Each rule's usage after the decision. */
  readonly tallies: ReadonlyArray<Tally>
  /** For a turn that was granted and lies ahead: what giving it back takes. */
  readonly ticket: Ticket | undefined
}

/** Counts mean the same under any limit, but not under another algorithm or period. */
export const accountIds = (rules: ReadonlyArray<Rule>): ReadonlyArray<string> => {
  const ids = rules.map(({ algorithm, perMicros }) => `${algorithm}/${perMicros / 1000}`)
  return ids.map((id, index) => {
    const earlier = ids.slice(0, index).filter((each) => each === id).length
    return earlier === 0 ? id : `${id}/${earlier + 1}`
  })
}

/** The ticket gives the turn back unless a later one has been reserved, which could then no longer be honoured. */
export const reserve = (
  ledger: Ledger,
  meters: ReadonlyArray<Meter>,
  ids: ReadonlyArray<string>,
  { cost, patience }: { readonly cost: number; readonly patience: number },
  now: number
): Reservation<() => void> & { readonly fullAt: number } => {
  const books = meters.map((meter, index) => {
    const id = ids[index]!
    return { id, meter, account: ledger.get(id) ?? { state: meter.create(now), charges: 0 } }
  })
  const turns = books.map(({ account: { state }, meter }) =>
    Math.max(meter.toTally(state, now).at, meter.fitsAt(state, cost))
  )
  const turn = cost === 0 ? now : Math.max(now, ...turns)
  const isGranted = turn - now <= patience
  const undos = (isGranted && cost > 0 ? books : []).map(({ account, id, meter }) => {
    const restore = meter.checkpoint(account.state)
    meter.charge(account.state, turn, cost, now)
    ledger.set(id, account)
    const charges = ++account.charges
    return () => {
      if (account.charges !== charges) return
      restore()
      account.charges--
    }
  })
  return {
    now,
    turn,
    isGranted,
    tallies: books.map(({ account, meter }) => meter.toTally(account.state, now)),
    ticket: isGranted && turn > now ? () => undos.forEach((undo) => undo()) : undefined,
    fullAt: Math.max(...books.map(({ account, meter }) => meter.fullAt(account.state)))
  }
}
