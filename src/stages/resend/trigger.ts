/**
 * Adds an attempt to a call's race when its newest one is overdue.
 */
import type { Call } from "../../kernel/call.js"
import type { Verdict } from "../../kernel/verdict.js"
import type { Attempts, Trigger } from "../hedge/race.js"
import { type Overdue, SOONEST } from "./overdue.js"

export const MOST_RESENDS = 3

/** How often a late attempt is checked, in timeouts. */
const CHECK_EVERY = 1 / 64

export class ResendTrigger implements Trigger {
  readonly firstWaitMillis: number
  #resentAt: number | undefined

  constructor(
    private readonly call: Call,
    private readonly overdue: Overdue,
    private readonly timeoutMillis: number
  ) {
    this.firstWaitMillis = SOONEST * timeoutMillis
    overdue.sent(call.now())
  }

  check(attempts: Attempts, now: number): number {
    const { call, overdue } = this
    const resends = attempts.views.length - 1
    if (resends === MOST_RESENDS) return Infinity
    const sentAt = this.#resentAt ?? attempts.views[0]!.workStartedAt ?? now
    const lateMillis = now - sentAt - call.state.time.pausedMillisSince(sentAt)
    const isDue = lateMillis >= overdue.afterMillis && call.pushbackMillis() === 0
    if (isDue && overdue.takeResend(sentAt, resends, call.remainingMillis(), now)) {
      this.#resentAt = now
      attempts.add()
    }
    return CHECK_EVERY * this.timeoutMillis
  }

  ended(view: Call, _index: number, verdict: Verdict): void {
    const sentAt = view.workStartedAt
    if (verdict !== "success" || sentAt === undefined) return
    const now = view.now()
    const isTimed = !view.isPacedByCaller && !view.wasPausedSince(sentAt)
    this.overdue.succeeded(sentAt, isTimed ? now - sentAt : undefined, now)
  }
}
