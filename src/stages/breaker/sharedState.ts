/**
 * The open circuits of one breaker in a shared store. They are all in one record with a version, so an instance learns
 * of every key's changes from one small read. Times are microseconds on the store's clock.
 */

/** A circuit that is not closed. */
export interface OpenCircuit {
  readonly circuit: string
  /** Each break has a new one, so that a late message cannot change a newer state. */
  readonly id: number
  /** What is left of the break. */
  readonly left: number
  /** How many breaks it has had since it was last closed, this one included. */
  readonly breaks: number
}

/** `id` is the break that the sender knows of, or 0. */
export type Action =
  | { readonly type: "read" }
  | {
      readonly type: "open"
      readonly circuit: string
      readonly id: number
      readonly length: number
      readonly breaks: number
    }
  | { readonly type: "close"; readonly circuit: string; readonly id: number }
  | {
      /** To take or renew a turn to probe, to end it with a pass, or to give it up. */
      readonly type: "turn" | "pass" | "leave"
      readonly circuit: string
      readonly id: number
      readonly holder: string
      readonly probes: number
      /** How long a turn lasts from now. */
      readonly length: number
    }

export interface BreakerSnapshot {
  readonly hasTurn: boolean
  readonly version: number
  /** `undefined` if the sender has this version already. */
  readonly openCircuits: ReadonlyArray<OpenCircuit> | undefined
}

export const MAX_OPEN_CIRCUITS = 1000
/** How long after its break a circuit that nobody probes is kept. */
export const KEPT_MICROS = 86_400_000_000

interface Entry {
  readonly id: number
  readonly until: number
  readonly breaks: number
  passed: number
  /** When each holder's turn ends. */
  readonly turns: Map<string, number>
}

export class SharedBreakerState {
  readonly #entries = new Map<string, Entry>()
  #version = 0
  /** From this instant the record is as good as a new one. */
  expiresAt = 0

  apply(action: Action, knownVersion: number, now: number): BreakerSnapshot {
    const hasTurn = action.type !== "read" && this.#act(action, now)
    const version = this.#version
    if (version === knownVersion) return { hasTurn, version, openCircuits: undefined }
    const openCircuits = [...this.#entries].map(([circuit, { breaks, id, until }]) => {
      return { circuit, id, left: Math.max(0, until - now), breaks }
    })
    return { hasTurn, version, openCircuits }
  }

  #act(action: Exclude<Action, { type: "read" }>, now: number): boolean {
    const { circuit } = action
    const entry = this.#entries.get(circuit)
    if (action.type === "open") {
      if (entry === undefined ? !this.#makeRoom(now) : entry.id !== action.id) return false
      const until = now + action.length
      this.#entries.set(circuit, {
        id: this.#newVersion(now),
        until,
        breaks: action.breaks,
        passed: 0,
        turns: new Map()
      })
      this.expiresAt = Math.max(this.expiresAt, until + KEPT_MICROS)
      return false
    }
    if (entry?.id !== action.id) return false
    if (action.type === "close" || (action.type === "pass" && ++entry.passed >= action.probes)) {
      this.#entries.delete(circuit)
      this.#newVersion(now)
      return false
    }
    const { turns } = entry
    for (const [holder, endsAt] of turns) if (holder === action.holder || endsAt <= now) turns.delete(holder)
    // A deploy may lower `probes` to the number that have passed. One more probe is still needed to close the circuit.
    const hasTurn = action.type === "turn" && turns.size < Math.max(1, action.probes - entry.passed)
    if (hasTurn) turns.set(action.holder, now + action.length)
    return hasTurn
  }

  /** Versions follow the time, so that none repeats after the store has lost its state. */
  #newVersion(now: number): number {
    return (this.#version = Math.max(now, this.#version + 1))
  }

  /** Drops what is long past, and in a full record the oldest circuit whose break is over. */
  #makeRoom(now: number): boolean {
    let oldest: readonly [circuit: string, id: number] | undefined
    for (const [circuit, { id, until }] of this.#entries) {
      if (until + KEPT_MICROS <= now) this.#entries.delete(circuit)
      else if (until <= now && id < (oldest?.[1] ?? Infinity)) oldest = [circuit, id]
    }
    if (this.#entries.size >= MAX_OPEN_CIRCUITS && oldest !== undefined) this.#entries.delete(oldest[0])
    return this.#entries.size < MAX_OPEN_CIRCUITS
  }
}
