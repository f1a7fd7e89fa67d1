/**
 * Calls that a rate limiter has admitted can be held up further in, as by a queue for permits, and then be let go all
 * at once. So while a key has such calls, its starts are counted against a second copy of its limits, and wait their
 * turn there. The allowance itself is charged only once, and a key whose calls start at once has no second count.
 */
import * as Effect from "effect/Effect"
import type { Call } from "../../kernel/call.js"
import { afterwards } from "../../kernel/chain.js"
import { withCharge, withHold } from "../../kernel/views.js"
import { KeyTable } from "../../lib/keyTable.js"
import { lifeMicrosOf } from "./algorithms/limits.js"
import { Receipt, type ResetKey } from "./charge.js"
import type { Claim } from "./decision.js"
import type { Settings } from "./settings.js"

/** A call that starts longer than this after its admission was held up. */
const PROMPT_MILLIS = 2
/** A call that has been charged may wait this long to start, in a queue of this length, even if the options allow less. */
const LEAST_MAX_WAIT_MILLIS = 60_000
const LEAST_QUEUE = 100_000
const MOST_KEYS = 100_000

/** The settings of the second count. */
export const startSettingsOf = <S extends Settings>(settings: S): S => ({
  ...settings,
  maxWaitMillis: Math.max(settings.maxWaitMillis, LEAST_MAX_WAIT_MILLIS),
  queue: Math.max(settings.queue, LEAST_QUEUE)
})

/** Charges the second count. A receipt if the call may start at once, and otherwise its wait or its refusal. */
type CountStart = (call: Call, claim: Claim) => Receipt | Effect.Effect<Receipt, unknown>

/** Why a key's starts are counted. */
interface Backlog {
  /** Its calls that are held up. */
  heldUp: number
  /** Until when its last late start counts against a limit. */
  until: number
}

/** An admitted call, until its work starts. */
class Pending {
  backlog: Backlog | undefined
  isOver = false

  constructor(
    readonly claim: Claim,
    readonly receipt: Receipt,
    /** `-Infinity` if it is already late. */
    readonly admittedAt: number
  ) {}
}

const idleAt = ({ heldUp, until }: Backlog): number => (heldUp > 0 ? Infinity : until)

export class StartPacer {
  readonly #backlogs = new KeyTable<Backlog>({ maxKeys: MOST_KEYS, idleAt })
  /** The call admitted last. If it is still here at the next admission, it is held up. */
  #latest: Pending | undefined

  constructor(
    private readonly countStart: CountStart,
    private readonly resetKey: ResetKey
  ) {}

  /** Whether any key's starts may be counted. */
  get isCounting(): boolean {
    return !this.#backlogs.isEmpty
  }

  /** Runs the stages inside the limiter for an admitted call. */
  run<A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    admitted: Call,
    claim: Claim,
    receipt: Receipt,
    admittedAt: number = receipt.isLate ? -Infinity : admitted.now()
  ): Effect.Effect<A, E, R> {
    receipt.outer = admitted.charge
    receipt.resetKey = this.resetKey
    if (receipt.limits.isFree(claim.cost)) return next(withCharge(admitted, receipt))
    if (this.#latest !== undefined) this.#noteHeldUp(this.#latest, admitted.now())
    const pending = new Pending(claim, receipt, admittedAt)
    this.#latest = pending
    const view = withHold(admitted, (inner, isLast, now) => this.#hold(pending, inner, isLast, now))
    view.charge = receipt
    const inner = next(view)
    // Most calls have started by now.
    return pending.isOver ? inner : afterwards(inner, () => this.#end(pending))
  }

  #hold(pending: Pending, call: Call, isLast: boolean, now: number): Effect.Effect<void, unknown> | undefined {
    if (pending.isOver) return undefined
    if (now - pending.admittedAt > PROMPT_MILLIS) return this.#pace(pending, call, now)
    // The work is not starting yet, and a stage further in may still hold the call up.
    if (!isLast) return undefined
    if (!this.#backlogs.isEmpty && this.#hasBacklog(pending, now)) return this.#pace(pending, call, now)
    this.#end(pending)
    return undefined
  }

  #pace(pending: Pending, call: Call, now: number): Effect.Effect<void, unknown> | undefined {
    const backlog = this.#noteHeldUp(pending, now)
    const start = (receipt: Receipt) => {
      pending.receipt.start = receipt
      const startedAt = call.now()
      if (startedAt - pending.admittedAt > PROMPT_MILLIS) {
        backlog.until = startedAt + Math.max(...pending.receipt.limits.rules.map(lifeMicrosOf)) / 1000
      }
      this.#end(pending)
    }
    const wait = this.countStart(call, pending.claim)
    if (!(wait instanceof Receipt)) return Effect.map(wait, start)
    start(wait)
    return undefined
  }

  /** Whether the key has one, apart from this call. */
  #hasBacklog(pending: Pending, now: number): boolean {
    const backlog = this.#backlogs.get(pending.claim.key)
    if (backlog === undefined) return false
    if (idleAt(backlog) <= now) this.#backlogs.delete(pending.claim.key)
    return now < backlog.until || backlog.heldUp > (backlog === pending.backlog ? 1 : 0)
  }

  #noteHeldUp(pending: Pending, now: number): Backlog {
    if (pending.backlog === undefined) {
      pending.backlog = this.#backlogs.obtain(pending.claim.key, now, () => ({ heldUp: 0, until: -Infinity }))
      pending.backlog.heldUp++
    }
    return pending.backlog
  }

  #end(pending: Pending): void {
    if (pending.isOver) return
    pending.isOver = true
    if (this.#latest === pending) this.#latest = undefined
    if (pending.backlog !== undefined) pending.backlog.heldUp--
  }
}
