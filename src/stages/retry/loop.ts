/**
 * The one retry loop. It runs attempts in turn and keeps the rules that bind every retry. `Retry` and `Auto` each give
 * it a strategy, which says what to retry and how long to wait.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import type { Call } from "../../kernel/call.js"
import { withExit } from "../../kernel/chain.js"
import type { StopReason } from "../../kernel/events.js"
import { giveUp } from "../../kernel/pushback.js"
import type { Reporter } from "../../kernel/reporter.js"
import { errorOf, isInterruption } from "../../kernel/verdict.js"
import type { RetryStep } from "./beforeRetry.js"

type AnyExit = Exit.Exit<unknown, unknown>
type Next<A, E, R> = (call: Call) => Effect.Effect<A, E, R>

/** The waits of one call, from its first failure on. */
export interface Plan {
  /** The wait before the next attempt, at least `leastMillis`, or why there will be none. The budget is charged only for a retry that will happen. */
  next(view: Call, exit: AnyExit, leastMillis: number): Effect.Effect<number | StopReason>
  /** Asked after each wait for how much longer to wait. Default: 0. */
  moreMillis?(now: number): number
}

export interface Strategy {
  /** Whether a result calls for another attempt. */
  isWanted(view: Call, exit: AnyExit): boolean
  /** Told of a result that ends a call and has the verdict `success`. */
  onSuccess?(view: Call): void
  /** Why the attempt of this view must be the last, if so. */
  forbids(view: Call, exit: AnyExit): StopReason | undefined
  plan(call: Call): Plan
  /** What the user runs between attempts. */
  beforeRetry(): ((step: RetryStep) => Effect.Effect<unknown, unknown>) | undefined
}

/** The `run` of a cooperative, eager stage. */
export const retrying = (
  reporter: Reporter,
  strategy: Strategy
): (<A, E, R>(next: Next<A, E, R>, call: Call) => Effect.Effect<A, E, R>) => {
  const decide = (view: Call, exit: AnyExit, plan: Plan): Effect.Effect<number | StopReason> => {
    const leastMillis = view.retryAfterMillis(exit)
    const reason = strategy.forbids(view, exit) ?? (leastMillis === Infinity ? "retry-after" : undefined)
    return reason === undefined ? plan.next(view, exit, leastMillis) : Effect.succeed(reason)
  }

  const backOff = (call: Call, plan: Plan, millis: number): Effect.Effect<void> =>
    Effect.flatMap(call.sleep(millis), () => {
      const moreMillis = plan.moreMillis?.(call.now()) ?? 0
      return moreMillis === 0 ? Effect.void : backOff(call, plan, moreMillis)
    })

  /** The time that the user's step takes counts towards the wait, which is known to fit the deadline. */
  const between = (call: Call, plan: Plan, attempt: number, exit: AnyExit, delayMillis: number) => {
    const step = call.state.policy.isShadow ? undefined : strategy.beforeRetry()
    if (step === undefined) return backOff(call, plan, delayMillis)
    const dueAt = call.now() + delayMillis
    const stepped = call.wait(Effect.suspend(() => step({ attempt, exit, delay: Duration.millis(delayMillis) })))
    return withExit(stepped, (ended) => {
      if (ended._tag === "Success") return backOff(call, plan, Math.max(0, dueAt - call.now()))
      // The step's failure is not the dependency's. Its error is in the type that the stage's constructor gives.
      call.record.recordResult(ended, "ignore")
      return ended as Exit.Exit<never>
    })
  }

  const run = <A, E, R>(next: Next<A, E, R>, call: Call, attempt: number, planned?: Plan): Effect.Effect<A, E, R> => {
    const view = call.withAttempt(attempt)
    return withExit(next(view), (exit) => {
      if (isInterruption(exit)) return exit
      if (!strategy.isWanted(view, exit)) {
        if (view.verdict(exit) !== "success") return exit
        strategy.onSuccess?.(view)
        if (attempt > 1) reporter.emit(call, { _tag: "RetrySucceeded", attempt })
        return exit
      }
      const stop = (reason: StopReason) => {
        reporter.emit(call, { _tag: "RetryStopped", reason })
        if (attempt > 1 || !isLeftToCaller(view, exit, reason)) giveUp(call)
        return exit
      }
      const plan = planned ?? strategy.plan(call)
      const decided = Effect.onError(decide(view, exit, plan), () => call.discard(exit))
      return Effect.flatMap(decided, (decision) => {
        if (typeof decision === "string") return stop(decision)
        reporter.emit(call, { _tag: "Retrying", attempt: attempt + 1, delayMillis: decision })
        const since = call.now()
        return call.discard(exit).pipe(
          Effect.flatMap(() => between(call, plan, attempt, exit, decision)),
          Effect.flatMap(() => {
            call.state.backoffMillis += call.now() - since
            // Work that a failed attempt left running may have begun a write meanwhile.
            const reason = exit._tag === "Failure" ? strategy.forbids(view, exit) : undefined
            return reason === undefined ? run(next, call, attempt + 1, plan) : stop(reason)
          })
        )
      })
    })
  }

  return (next, call) => run(next, call, 1)
}

/**
 * Whether a policy further out may retry a call that made only one attempt here. It may if this stage stopped because of
 * `times: 0`, its own deadline, or a missing `repeatable`. It may not if the dependency asked for a wait.
 */
const isLeftToCaller = (view: Call, exit: AnyExit, reason: StopReason): boolean =>
  reason === "exhausted" ||
  (reason === "unrepeatable" && view.mayRetry) ||
  (reason === "deadline" && (Predicate.isTagged(errorOf(exit), "TimedOut") || view.retryAfterMillis(exit) === 0))
