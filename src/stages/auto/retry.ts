/**
 * The retries of `Auto`, which are timed by how the other calls fare. While those succeed, a failure is this call's
 * own, and earns a few prompt retries. While none does, the retries spread out to the deadline, and the next one is
 * made as soon as any call succeeds.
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
import { ExtraAttempts } from "../gate/extraAttempts.js"
import type { Lane } from "../gate/lane.js"
import { type CommonSettings, PerKey } from "../gate/perKey.js"

/** The most attempts of a call that fail while other calls succeed. */
export const OWN_FAILURES = 4
/** The most attempts of any call. */
export const MOST_ATTEMPTS = 8
/** In timeouts: the first wait at its longest, and how often a waiting call looks at the others. */
const STEP = 1 / 64
/** While nothing succeeds, a wait is this many times as long as the call has been failing. */
const GROWTH = 4

interface History {
  readonly attempt: number
  readonly ownFailures: number
  readonly failingSince: number | undefined
}

const FIRST: History = { attempt: 1, ownFailures: 0, failingSince: undefined }

export const retries = (
  reporter: Reporter,
  settings: () => CommonSettings,
  laneOf: (call: Call) => Lane
): StageDefinition => {
  const budgets = new PerKey(settings, () => new ExtraAttempts(settings))
  const showBudget = reporter.gauge(gauges.budget)

  const stopReason = (call: Call, exit: Exit.Exit<unknown, unknown>, history: History): StopReason | undefined => {
    const lane = laneOf(call)
    const now = call.now()
    const remainingMillis = call.remainingMillis()
    if (!call.mayRetry) return "unrepeatable"
    const askedMillis = call.retryAfterMillis(exit)
    if (askedMillis === Infinity) return "retry-after"
    if (askedMillis + lane.traffic.quickMillis >= remainingMillis) return "deadline"
    const isSpent = history.ownFailures + 1 >= OWN_FAILURES || history.attempt >= MOST_ATTEMPTS
    if (isSpent || call.state.gaveUp || lane.refusal(now + remainingMillis, true, now) !== undefined) return "exhausted"
    const budget = budgets.of(call)
    if (!budget.withdraw()) return "budget"
    showBudget(Math.floor(budget.balance))
    return undefined
  }

  /** Waits for `leastMillis`, and then until `dueAt` or another call's success. Yields whether there was one. */
  const backOff = (call: Call, leastMillis: number, failedAt: number, dueAt: number): Effect.Effect<boolean> =>
    Effect.flatMap(call.sleep(leastMillis), () => {
      const hasOtherSucceeded = laneOf(call).traffic.lastSuccessAt >= failedAt
      const stepMillis = Math.min(STEP * settings().timeoutMillis, dueAt - call.now())
      return hasOtherSucceeded || stepMillis < 0.001
        ? Effect.succeed(hasOtherSucceeded)
        : backOff(call, stepMillis, failedAt, dueAt)
    })

  const attempt = <A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call,
    history: History
  ): Effect.Effect<A, E, R> => {
    const view = call.withAttempt(history.attempt)
    return withExit(next(view), (exit) => {
      if (isInterruption(exit)) return exit
      if (!view.isRetryable(exit)) {
        if (history.attempt > 1 && view.verdict(exit) === "success") {
          reporter.emit(call, { _tag: "RetrySucceeded", attempt: history.attempt })
        }
        return exit
      }
      const reason = stopReason(view, exit, history)
      if (reason !== undefined) {
        reporter.emit(call, { _tag: "RetryStopped", reason })
        // A first attempt that only lacked the time for a retry leaves that to the caller.
        if (history.attempt > 1 || reason !== "deadline") call.state.giveUp()
        return exit
      }
      return Effect.gen(function* () {
        const now = call.now()
        const failingSince = history.failingSince ?? now
        const stepMillis = STEP * settings().timeoutMillis
        const lastChanceMillis = Math.max(0, call.remainingMillis() - laneOf(call).traffic.lastChanceMillis)
        const askedMillis = view.retryAfterMillis(exit)
        const delayMillis = Math.max(
          askedMillis,
          Math.min(stepMillis, call.remainingMillis() / 4) * (yield* Random.next)
        )
        const longestMillis =
          askedMillis > 0 ? 0 : Math.min(GROWTH * (now - failingSince + stepMillis / 2), lastChanceMillis)
        reporter.emit(call, { _tag: "Retrying", attempt: history.attempt + 1, delayMillis })
        yield* call.discard(exit)
        const wasOwn = yield* backOff(call, delayMillis, now, now + longestMillis)
        const ownFailures = history.ownFailures + Number(wasOwn)
        return yield* attempt(next, call, { attempt: history.attempt + 1, ownFailures, failingSince })
      })
    })
  }

  return {
    name: "retry",
    cooperative: true,
    reporter,
    state: () => (settings().perKey ? {} : { budgetLeft: Math.floor(budgets.common.balance) }),
    run: (next, call) => {
      budgets.of(call).deposit(call.now())
      return attempt(next, call, FIRST)
    }
  }
}
