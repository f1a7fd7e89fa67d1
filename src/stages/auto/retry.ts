/**
 * The retry stage of `Auto`. It keeps the rules of `Retry`, but its waits and their number follow the traffic that the
 * send queue inside it sees, which no `Schedule` can read.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Random from "effect/Random"
import type { Call } from "../../kernel/call.js"
import { type StageDefinition, withExit } from "../../kernel/chain.js"
import type { StopReason } from "../../kernel/events.js"
import { gauges } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import { isInterruption } from "../../kernel/verdict.js"
import { ExtraAttempts, PER_CALL } from "../send-queue/extraAttempts.js"
import type { Backlog } from "../send-queue/backlog.js"
import { type CommonSettings, PerKey } from "../send-queue/perKey.js"
import { MOST_ATTEMPTS, RetryPlan } from "./retryPlan.js"

export const retries = (
  reporter: Reporter,
  settings: () => CommonSettings,
  backlogOf: (call: Call) => Backlog
): StageDefinition => {
  const budgets = new PerKey(settings, () => new ExtraAttempts(settings))
  /** With keys, the gauge shows the budget that was last drawn on. */
  let shown = budgets.common
  const showBudget = reporter.gauge(gauges.budget, (now) => Math.floor(shown.balanceAt(now)))
  showBudget(shown.balance)

  /** The budget pays only once all else allows. */
  const stopReason = (call: Call, exit: Exit.Exit<unknown, unknown>, plan: RetryPlan): StopReason | undefined => {
    const backlog = backlogOf(call)
    const now = call.now()
    const remainingMillis = call.remainingMillis()
    const askedMillis = call.retryAfterMillis(exit)
    if (!call.mayRetry) return "unrepeatable"
    if (askedMillis === Infinity) return "retry-after"
    if (askedMillis + backlog.traffic.quickMillis >= remainingMillis) return "deadline"
    if (plan.isSpent || call.state.gaveUp) return "exhausted"
    if (backlog.refusal(now + remainingMillis, call.mayWait, now) !== undefined) return "exhausted"
    const budget = budgets.of(call)
    const isPaid = budget.withdraw()
    shown = budget
    showBudget(Math.floor(budget.balance))
    return isPaid ? undefined : "budget"
  }

  const backOff = (call: Call, plan: RetryPlan, millis: number): Effect.Effect<void> =>
    Effect.flatMap(call.sleep(millis), () => {
      const moreMillis = plan.nextWaitMillis(call.now())
      return moreMillis === 0 ? Effect.void : backOff(call, plan, moreMillis)
    })

  const attempt = <A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call,
    planned: RetryPlan | undefined
  ): Effect.Effect<A, E, R> => {
    const view = call.withAttempt(planned?.attempt ?? 1)
    return withExit(next(view), (exit) => {
      if (isInterruption(exit)) return exit
      if (!view.isRetryable(exit)) {
        if (planned !== undefined && view.verdict(exit) === "success") {
          reporter.emit(call, { _tag: "RetrySucceeded", attempt: planned.attempt })
        }
        return exit
      }
      const plan = planned ?? new RetryPlan(backlogOf(call).traffic, call.now())
      const reason = stopReason(view, exit, plan)
      if (reason !== undefined) {
        reporter.emit(call, { _tag: "RetryStopped", reason })
        // A first attempt that only lacked the time for a retry leaves that to the caller.
        if (planned !== undefined || reason !== "deadline") call.state.giveUp()
        return exit
      }
      return Effect.flatMap(Random.next, (draw) => {
        const delayMillis = plan.firstWaitMillis(view.retryAfterMillis(exit), call.remainingMillis(), draw, call.now())
        reporter.emit(call, { _tag: "Retrying", attempt: plan.attempt, delayMillis })
        return call.discard(exit).pipe(
          Effect.zipRight(backOff(call, plan, delayMillis)),
          Effect.flatMap(() => attempt(next, call, plan))
        )
      })
    })
  }

  return {
    name: "retry",
    cooperative: true,
    eager: true,
    reporter,
    explain: () => ({
      latencyMillis: () => Infinity,
      repeats: () => ({ most: MOST_ATTEMPTS - 1, sustained: PER_CALL })
    }),
    state: (now) => (settings().perKey ? {} : { budgetLeft: Math.floor(budgets.common.balanceAt(now)) }),
    run: (next, call) => {
      budgets.of(call).deposit(call.now())
      return attempt(next, call, undefined)
    }
  }
}
