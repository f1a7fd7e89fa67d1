/**
 * One key's usage in a shared store. Its callers wait in other processes, so a turn is reserved, and charged, when it
 * is asked for. Each rule has its own account, so instances whose rules differ share exactly the ones that they agree on.
 */
import { Bucket } from "../algorithms/bucket.js"
import { amountOf, type Cost } from "../algorithms/cost.js"
import type { Limits } from "../algorithms/limits.js"
import { type Meter, type Rule, type Tally } from "../algorithms/meter.js"
import type { Change } from "../decision.js"
import { changeTerms, firstTerms, hasTerms, type Terms } from "./terms.js"

interface Account {
  readonly state: unknown
  /** Each change raises it, and undoing that change lowers it again. */
  version: number
  /** Only a bucket has them. */
  terms: Terms | undefined
}

/** What resets and blocks have left on a key. */
export interface Marks {
  readonly resets: number
  /** When its block ends. */
  readonly openAt: number
}

export interface Reservation<Reversal> extends Marks {
  /** The store's time. */
  readonly now: number
  /** When the cost fits. It has been charged if that is within the caller's patience. */
  readonly turn: number
  readonly isGranted: boolean
  /** Each rule's usage after the decision. */
  readonly tallies: ReadonlyArray<Tally>
  /** For a turn that was granted and lies ahead: what giving it back takes. */
  readonly reversal: Reversal | undefined
}

/** A change with a signed cost. */
export interface Amendment extends Change {
  readonly cost: Cost
}

/** Gives a turn back, unless an account has changed since: a later turn could then no longer be honoured. */
export type Undo = () => boolean

/** Rules share an account if their algorithm, period and unit agree, whatever their limits. */
export const accountIds = (rules: ReadonlyArray<Rule>): ReadonlyArray<string> => {
  const ids = rules.map(({ algorithm, perMicros, unit }) => `${algorithm}/${perMicros / 1000}${unit ? `:${unit}` : ""}`)
  return ids.map((id, index) => {
    const earlier = ids.slice(0, index).filter((each) => each === id).length
    return earlier === 0 ? id : `${id}/${earlier + 1}`
  })
}

/** One rule, its account, and what it is to be charged. */
interface Entry {
  readonly id: string
  readonly meter: Meter
  readonly account: Account
  readonly amount: number
  /** When the account was last charged. */
  readonly at: number
}

/** Equal while an account is unchanged. A change of terms alters a bucket without a charge, so its content is compared. */
const markOf = ({ state, terms, version }: Account): string | number =>
  terms === undefined ? version : JSON.stringify([state, terms])

export class Ledger implements Marks {
  resets = 0
  openAt = 0
  expiresAt = 0
  readonly #accounts = new Map<string, Account>()

  reserve(limits: Limits, ids: ReadonlyArray<string>, cost: Cost, patience: number, now: number): Reservation<Undo> {
    const entries = this.#entries(limits, ids, cost, now)
    const turns = entries.map(({ account, amount, at, meter }) => Math.max(at, meter.fitsAt(account.state, amount)))
    const turn = Math.max(now, this.openAt, ...(limits.isFree(cost) ? [] : turns))
    const isGranted = turn - now <= patience
    const charges = (isGranted ? entries.filter(({ amount }) => amount > 0) : []).map((entry) => {
      const restore = entry.meter.checkpoint(entry.account.state)
      this.#charge(entry, turn, entry.amount, now)
      return { ...entry, restore, mark: turn > now && markOf(entry.account) }
    })
    const undo: Undo = () => {
      const isLast = charges.every(
        ({ account, id, mark }) => this.#accounts.get(id) === account && markOf(account) === mark
      )
      for (const { account, restore } of isLast ? charges : []) {
        restore()
        account.version--
      }
      return isLast
    }
    const tallies = entries.map(({ account, meter }) => meter.toTally(account.state, now))
    const reversal = isGranted && turn > now ? undo : undefined
    return { now, resets: this.resets, openAt: this.openAt, turn, isGranted, tallies, reversal }
  }

  amend(limits: Limits, ids: ReadonlyArray<string>, amendment: Amendment, now: number): Marks & { now: number } {
    const { blockMicros = 0, cost, isReset, stamp } = amendment
    if (isReset === true && this.expiresAt > 0) {
      this.#accounts.clear()
      this.resets++
      this.openAt = 0
    }
    if (blockMicros > 0) {
      this.openAt = Math.max(this.openAt, now + blockMicros)
      this.expiresAt = Math.max(this.expiresAt, this.openAt)
    }
    for (const entry of this.#entries(limits, ids, cost, now)) {
      const { account, amount, at, meter } = entry
      if (amount > 0) this.#charge(entry, Math.max(now, at), amount, now)
      else if (amount < 0 && (stamp === undefined || stamp.generation === this.resets)) {
        meter.credit(account.state, -amount, stamp?.at ?? Infinity, now)
        account.version++
      }
    }
    return { now, resets: this.resets, openAt: this.openAt }
  }

  #entries({ meters }: Limits, ids: ReadonlyArray<string>, cost: Cost, now: number): ReadonlyArray<Entry> {
    return meters.map((meter, index) => {
      const id = ids[index]!
      const account = this.#accounts.get(id) ?? {
        state: meter.create(now),
        version: 0,
        terms: meter instanceof Bucket ? firstTerms(meter) : undefined
      }
      if (account.terms !== undefined && !hasTerms(account.terms, meter)) this.#changeTerms(account, meter, now)
      return { id, meter, account, amount: amountOf(cost, meter.rule.unit), at: meter.toTally(account.state, now).at }
    })
  }

  #changeTerms(account: Account, meter: Meter, now: number): void {
    account.terms = changeTerms(account.state as Tally, account.terms!, meter, now)
    this.expiresAt = Math.max(this.expiresAt, meter.fullAt(account.state))
  }

  #charge({ account, id, meter }: Entry, turn: number, amount: number, now: number): void {
    meter.charge(account.state, turn, amount, now)
    account.version++
    this.#accounts.set(id, account)
    this.expiresAt = Math.max(this.expiresAt, meter.fullAt(account.state))
  }
}
