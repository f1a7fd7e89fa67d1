/**
 * The permits of one key in a shared store. Each instance has one lease, for all the permits that it holds, and every
 * message states that total afresh. So a lost, late or repeated message, or a store that restarts empty, is put right
 * by the next one, and nothing is ever replayed. Times are microseconds on the store's clock.
 */

export interface Ask {
  readonly permits: number
  readonly waited: number
}

/** What an instance tells the store, and asks of it. */
export interface Statement {
  readonly holder: string
  /** It rises with each of the holder's statements. */
  readonly sequence: number
  /** The permits that the holder knows itself to have. */
  readonly held: number
  /** `held` allows for the answers to all statements below this one. */
  readonly heardBelow: number
  readonly limit: number
  /** How long the lease lasts from now. */
  readonly life: number
  /** Whether the holder has calls that wait, and so will ask again. */
  readonly isWaiting: boolean
  /** They are granted in order, up to the first that does not fit. */
  readonly asks: ReadonlyArray<Ask>
}

export interface Grant {
  /** The sum of the asks that were granted. */
  readonly granted: number
  /** The permits that the store now counts for the holder. */
  readonly holding: number
}

interface Lease {
  expiresAt: number
  sequence: number
  held: number
  /** Grants that `held` may not include yet, oldest first, and their sum. */
  readonly unheard: Array<{ readonly sequence: number; readonly permits: number }>
  unheardPermits: number
}

/** The call that has waited longest in the fleet. Later ones leave room for it, or a busy instance would keep all. */
interface Turn {
  readonly holder: string
  readonly permits: number
  readonly since: number
  readonly expiresAt: number
}

/** An instance asks several times in this span, so only a dead one loses its turn. */
export const TURN_MICROS = 500_000
/** Lets ten permits of 0.1 fill a limit of 1. */
export const PERMIT_ROUNDING = 1e-9

export class LeaseTable {
  readonly #leases = new Map<string, Lease>()
  #turn: Turn | undefined
  #total = 0
  /** No lease expires before this. */
  #sweepAt = Infinity
  /** From this instant the table is as good as a new one. */
  expiresAt = 0

  apply(statement: Statement, now: number): Grant {
    const { asks, heardBelow, holder, isWaiting, life, limit, sequence } = statement
    if (now >= this.#sweepAt) this.#sweep(now)
    const lease = this.#leases.get(holder) ?? { expiresAt: 0, sequence: 0, held: 0, unheard: [], unheardPermits: 0 }
    const others = this.#total - (lease.held + lease.unheardPermits)
    if (sequence > lease.sequence) {
      lease.sequence = sequence
      lease.held = statement.held
      while ((lease.unheard[0]?.sequence ?? Infinity) < heardBelow)
        lease.unheardPermits -= lease.unheard.shift()!.permits
      if (lease.unheard.length === 0) lease.unheardPermits = 0
    }

    const isTurnRestated = this.#turn?.holder === holder && (asks.length > 0 || !isWaiting)
    if (isTurnRestated || (this.#turn?.expiresAt ?? 0) <= now) this.#turn = undefined
    const used = others + lease.held + lease.unheardPermits
    let granted = 0
    for (const { permits, waited } of asks) {
      const kept = this.#turn !== undefined && this.#turn.since <= now - waited ? this.#turn.permits : 0
      if (used + granted + kept + permits > limit + PERMIT_ROUNDING) {
        if (isWaiting && kept === 0) this.#turn = { holder, permits, since: now - waited, expiresAt: now + TURN_MICROS }
        break
      }
      granted += permits
    }
    if (granted > 0) lease.unheard.push({ sequence, permits: granted })
    lease.unheardPermits += granted

    const holding = lease.held + lease.unheardPermits
    if (holding > 0) {
      lease.expiresAt = now + life
      this.#leases.set(holder, lease)
      this.#sweepAt = Math.min(this.#sweepAt, lease.expiresAt)
      this.expiresAt = Math.max(this.expiresAt, lease.expiresAt)
    } else this.#leases.delete(holder)
    const isEmpty = this.#leases.size === 0
    this.#total = isEmpty ? 0 : others + holding
    this.expiresAt = Math.max(isEmpty ? now : this.expiresAt, this.#turn?.expiresAt ?? now)
    return { granted, holding }
  }

  /** Summing afresh also keeps rounding errors from building up. */
  #sweep(now: number): void {
    this.#total = 0
    this.#sweepAt = Infinity
    for (const [holder, { expiresAt, held, unheardPermits }] of this.#leases) {
      if (expiresAt <= now) this.#leases.delete(holder)
      else {
        this.#total += held + unheardPermits
        this.#sweepAt = Math.min(this.#sweepAt, expiresAt)
      }
    }
  }
}
