/**
 * Adds an attempt to a call's race when its newest one is overdue.
 */
import type { Call } from "../../kernel/call.js"
import type { Verdict } from "../../kernel/verdict.js"
import type { Attempts, Trigger } from "../hedge/race.js"
import type { Overdue } from "./overdue.js"

export const MOST_RESENDS = 3

/** A late attempt is checked so many times in the time that it took to become overdue. */
const CHECKS = 8

export class ResendTrigger implements Trigger {
  readonly firstWaitMillis: number
  readonly #allowedMillis: number
  #resentAt: number | undefined

  constructor(
    private readonly call: Call,
    private readonly overdue: Overdue,
    timeoutMillis: number
  ) {
    this.#allowedMillis = Math.min(timeoutMillis, call.remainingMillis())
    this.firstWaitMillis = overdue.afterMillis(this.#allowedMillis)
    overdue.sent(call.now())
  }

  check(attempts: Attempts, now: number): number {
    const { call, overdue } = this
    const resends = attempts.views.length - 1
    if (resends === MOST_RESENDS) return Infinity
    const sentAt = this.#resentAt ?? attempts.views[0]!.workStartedAt ?? now
    const lateMillis = now - sentAt - call.state.time.pausedMillisSince(sentAt)
    const afterMillis = overdue.afterMillis(this.#allowedMillis)
    const isDue = lateMillis >= afterMillis && call.pushbackMillis() === 0
    if (isDue && overdue.takeResend(sentAt, this.#allowedMillis, call.remainingMillis(), now)) {
      this.#resentAt = now
      attempts.add()
    }
    return afterMillis / CHECKS
  }

  ended(view: Call, _index: number, verdict: Verdict): void {
    const sentAt = view.workStartedAt
    if (verdict !== "success" || sentAt === undefined) return
    const now = view.now()
    const isTimed = !view.isPacedByCaller && !view.wasPausedSince(sentAt)
    this.overdue.succeeded(sentAt, isTimed ? now - sentAt : undefined)
  }
}
