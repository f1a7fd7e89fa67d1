/**
 * The attempts under way, oldest first, and the one timer that looks at those old enough to be overdue.
 */
import type { AnyFiber, Cancel, Time } from "../../kernel/time.js"
import { IntrusiveList } from "../../lib/linkedList.js"
import { SOONEST } from "./overdue.js"

/** How often an old attempt is looked at, in timeouts. */
const LOOK_EVERY = 1 / 64

export interface Watched {
  ahead: Watched | undefined
  behind: Watched | undefined
  readonly startedAt: number
  /** It lends the timer its scheduler. */
  readonly fiber: AnyFiber
  check(now: number): void
}

export class Watchlist {
  readonly #attempts = new IntrusiveList<Watched>()
  #cancel: Cancel | undefined

  constructor(private readonly settings: () => { readonly timeoutMillis: number }) {}

  add(attempt: Watched, time: Time): void {
    this.#attempts.append(attempt)
    if (this.#cancel === undefined) this.#arm(time)
  }

  remove(attempt: Watched, time: Time): void {
    this.#attempts.unlink(attempt)
    if (this.#attempts.size > 0) return
    // A caller often makes its next call at once. Keeping the host's timer for that saves a tenth of a call's cost.
    if (time.host === undefined) this.#disarmIfEmpty()
    else void Promise.resolve().then(this.#disarmIfEmpty)
  }

  readonly #disarmIfEmpty = (): void => {
    if (this.#attempts.size > 0) return
    this.#cancel?.()
    this.#cancel = undefined
  }

  #arm(time: Time): void {
    const oldest = this.#attempts.first
    if (oldest === undefined) return
    const { timeoutMillis } = this.settings()
    const delayMillis = Math.max(LOOK_EVERY * timeoutMillis, oldest.startedAt + SOONEST * timeoutMillis - time.now())
    this.#cancel = time.setTimer(oldest.fiber, delayMillis, () => {
      this.#cancel = undefined
      const now = time.now()
      const old: Array<Watched> = []
      const startedBy = now - SOONEST * this.settings().timeoutMillis
      for (let each = this.#attempts.first; each !== undefined && each.startedAt <= startedBy; each = each.behind)
        old.push(each)
      for (const attempt of old) attempt.check(now)
      if (this.#cancel === undefined) this.#arm(time)
    })
  }
}
