/**
 * The retry stage of `Auto`. Nobody asked for its retries by name, so it makes only those that are known to be safe.
 * Its waits and their number follow the traffic that the send queue inside it sees, which no `Schedule` can read.
 */
import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import { followWritesOf, watchLaterRequests } from "../../kernel/diagnosis/requestWatch.js"
import type { Call } from "../../kernel/call.js"
import type { StageDefinition } from "../../kernel/chain.js"
import { isRetryable } from "../../kernel/classify.js"
import type { StopReason } from "../../kernel/events.js"
import { gauges } from "../../kernel/metrics.js"
import { giveUp } from "../../kernel/pushback.js"
import { isSafeToRetry } from "../../kernel/repeats.js"
import type { Reporter } from "../../kernel/reporter.js"
import { type Plan, retrying, type Strategy } from "../retry/loop.js"
import { PER_CALL } from "../send-queue/extraAttempts.js"
import type { SendQueue } from "../send-queue/sendQueue.js"
import { LoneFailures } from "./loneFailures.js"
import { MOST_ATTEMPTS, RetryPlan } from "./retryPlan.js"

export const retries = (
  reporter: Reporter,
  { dependencies, settings }: SendQueue,
  beforeRetry: Strategy["beforeRetry"]
): StageDefinition => {
  // A refused connection is proof only for the first request of an attempt.
  watchLaterRequests()
  const common = dependencies.common.traffic.budget
  /** With keys, the gauge shows the budget that was last drawn on. */
  let shown = common
  const showBudget = reporter.gauge(gauges.budget, (now) => shown.balance(now))
  showBudget(shown.balance(0))

  const lone = new LoneFailures(settings)

  const plan = (call: Call): Plan => {
    const dependency = dependencies.of(call)
    const { traffic } = dependency
    const failingSince = call.now()
    const timing = new RetryPlan(traffic, lone, failingSince)
    lone.failed()
    const stop = (reason: StopReason) => {
      if (timing.attempt > 1) lone.gaveUp(traffic, failingSince, call.now())
      return Effect.succeed(reason)
    }
    return {
      next: (view, _exit, leastMillis) => {
        const [now, remainingMillis] = [call.now(), call.remainingMillis()]
        const isSlow = traffic.wasSlowAmongAnswers(view.workStartedAt ?? now, now)
        if (isSlow && !traffic.budget.failedSlowly(timing.attempt === 2, now)) return Effect.succeed("budget")
        if (leastMillis + traffic.latency.meanMillis / 2 >= remainingMillis) return stop("deadline")
        const isRefused = dependency.deny(now + remainingMillis, call.mayWait, now) !== undefined
        if (isRefused) giveUp(call)
        if (timing.isSpent || call.state.gaveUp) return stop("exhausted")
        shown = traffic.budget
        const isPaid = shown.withdraw(now)
        showBudget(shown.balance(now))
        if (!isPaid) return Effect.succeed("budget")
        return Effect.map(Random.next, (draw) => timing.firstWaitMillis(leastMillis, remainingMillis, draw, now))
      },
      moreMillis: (now) => timing.nextWaitMillis(now)
    }
  }

  const loop = retrying(reporter, {
    isWanted: (view, exit) => isRetryable(view, exit),
    onSuccess: (view) => lone.succeeded(view),
    forbids: (view, exit) => (isSafeToRetry(view, exit) ? undefined : "unrepeatable"),
    plan,
    beforeRetry
  })

  return {
    name: "retry",
    cooperative: true,
    eager: true,
    reporter,
    explain: () => ({
      latencyMillis: () => Infinity,
      repeats: () => ({ most: MOST_ATTEMPTS - 1, sustained: PER_CALL })
    }),
    state: (now) => (settings().perKey ? {} : { budgetLeft: common.balance(now) }),
    run: (next, call) => {
      followWritesOf(call)
      return loop(next, call)
    }
  }
}
