/**
 * A user's request in a run, and the recorded requests that a replay sends in place of drawn ones.
 */
import type { Level } from "../../kernel/priority.js"
import type { Luck, Rng, Work } from "./random.js"

/** One user's request, which every call that is made for it shares. */
export interface Request extends Luck {
  readonly load: number
  readonly sentAt: number
  readonly isScored: boolean
  readonly key: string | undefined
  readonly cost: number
  readonly costs?: Readonly<Record<string, number>>
  readonly priority: Level
  attempts: number
}

/** Requests that really happened, each known by its row. */
export interface Recording {
  /** When each arrives, the earliest first. */
  readonly times: Iterable<number>
  readonly keyOf: (row: number) => string | undefined
  readonly costOf: (row: number) => Partial<Pick<Request, "cost" | "costs">>
  readonly workOf: (row: number, attempt: number, now: number, rng: Rng) => Work
  /** Whether it counts in the ceiling. */
  readonly isPossible: (row: number) => boolean
  readonly onSuccess: (row: number) => void
}
