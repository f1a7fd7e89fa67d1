/**
 * A retry hides a passing fault, and a careless one turns it into an outage. This stage retries only what may succeed
 * and is safe to repeat, only while the caller is still waiting, and only as often as a budget allows.
 */
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Schedule from "effect/Schedule"
import * as Backoff from "./Backoff.js"
import { longestWaits } from "../../lib/backoff.js"
import { readContext } from "../../kernel/context.js"
import type { Account } from "./account.js"
import type { StopReason } from "../../kernel/events.js"
import { withExit } from "../../kernel/chain.js"
import { gauges } from "../../kernel/metrics.js"
import { checkOptions } from "../../kernel/options.js"
import { errorOf, isInterruption } from "../../kernel/verdict.js"
import { makeReporter } from "../../kernel/reporter.js"
import { backoffSettings, delayOf, MAX_RETRY_AFTER_MILLIS } from "../../compat/schedule.js"
import * as Policy from "../../Policy.js"
import * as RetryBudget from "./RetryBudget.js"

export interface Options<E = never, R = never, R2 = never> {
  /** The most retries after the first attempt. A whole number, 0 or more, or `Infinity`. */
  readonly times: number
  /**
   * The waits between attempts. Its input is the error, or the value of a success that was classified as transient.
   * Default: exponential from 100 ms to 10 s, with full jitter.
   */
  readonly backoff?: Schedule.Schedule<unknown, never, R2> | undefined
  /**
   * An effect that yields the budget, or `false` for none. Default: the one from `RetryBudget.layer` if it is in
   * reach, or else a `RetryBudget.make()` for this stage alone.
   */
  readonly budget?: Effect.Effect<RetryBudget.RetryBudget, E, R> | false | undefined
  /** A `retryAfter` longer than this ends the retries. 0 or more, and may be infinite. Default: 1 minute. */
  readonly maxRetryAfter?: Duration.DurationInput | undefined
  /**
   * Says whether a typed error is retried, whatever its verdict; `undefined` leaves it to the verdict. Every other
   * rule still holds. Default: transient errors are retried.
   */
  while?(this: void, error: unknown, verdict: Policy.Verdict): boolean | undefined
}

/** The number of the attempt that is running: 1 for the first, and outside any `Retry`. */
export const attempt: Effect.Effect<number> = readContext(({ call }) => call?.attempt ?? 1)

/**
 * Retries transient results. It adds no error: when it gives up, the caller gets the last result.
 *
 * @example
 * Retry.make({ times: 3, backoff: Backoff.exponential({ base: "100 millis", max: "2 seconds" }) })
 */
export const make = <E = never, R = never, R2 = never>(
  options: Options<E, R, R2>
): Effect.Effect<Policy.Policy, NoInfer<E>, NoInfer<R | R2>> =>
  Effect.gen(function* () {
    const check = checkOptions("Retry.make", options)
    const times = check.integer("times", options.times, { min: 0, infinite: true })
    const ceiling = options.maxRetryAfter ?? MAX_RETRY_AFTER_MILLIS
    const maxRetryAfterMillis = check.millis("maxRetryAfter", ceiling, { min: 0, infinite: true })
    const backoff = options.backoff ?? Backoff.exponential({ base: 100, max: 10_000 })
    if (!Schedule.isSchedule(backoff)) check.refuse("backoff", backoff, "a Schedule, such as Backoff.fixed(100)")
    const budget = options.budget ?? defaultBudget
    if (budget !== false && !Effect.isEffect(budget)) {
      check.refuse("budget", budget, "false, or an Effect that yields a budget, such as RetryBudget.make()")
    }
    const account = budget === false ? undefined : (yield* budget).account
    const context = yield* Effect.context<R2>()
    const reporter = yield* makeReporter("retry")
    const showBudget = reporter.gauge(gauges.budget)

    const isWanted = (view: Policy.Call, exit: AnyExit, verdict: Policy.Verdict): boolean => {
      const isTyped = options.while !== undefined && Exit.isFailure(exit) && Cause.isFailure(exit.cause)
      return (isTyped ? options.while?.(errorOf(exit), verdict) : undefined) ?? view.isRetryable(exit)
    }

    const step = (call: Policy.Call, exit: AnyExit, state: unknown) => {
      const input = (Exit.isSuccess(exit) ? exit.value : (errorOf(exit) ?? Cause.squash(exit.cause))) as never
      const stepped = Effect.flatMap(Clock.currentTimeMillis, (now) =>
        Effect.map(backoff.step(now, input, state), ([next, , decision]): Wait => {
          return { delayMillis: delayOf(decision, now), state: next }
        })
      )
      // Our own schedules take no time and need no services. Another may do anything.
      return backoffSettings.has(backoff)
        ? (stepped as Effect.Effect<Wait>)
        : call.wait(Effect.provide(stepped, context))
    }

    /** The wait before the next attempt, or why there will be none. The budget pays only once all else allows. */
    const plan = (call: Policy.Call, exit: AnyExit, made: number, state: unknown): Effect.Effect<Wait | StopReason> =>
      Effect.gen(function* () {
        if (made > times) return "exhausted"
        if (!call.mayRetry) return "unrepeatable"
        const leastMillis = call.retryAfterMillis(exit)
        if (leastMillis > maxRetryAfterMillis || leastMillis === Infinity) return "retry-after"
        if (leastMillis >= call.remainingMillis()) return "deadline"
        const wait = yield* step(call, exit, state)
        if (wait.delayMillis === undefined) return "exhausted"
        const delayMillis = Math.max(wait.delayMillis, leastMillis)
        if (delayMillis >= call.remainingMillis()) return "deadline"
        if (account !== undefined) {
          const isPaid = yield* account.isRemote ? call.wait(account.withdraw) : account.withdraw
          showBudget(account.balance(call.now()))
          if (!isPaid) return "budget"
          if (delayMillis >= call.remainingMillis()) return "deadline"
        }
        return { delayMillis, state: wait.state }
      })

    const tryOnce = <A, E2, R3>(
      next: (call: Policy.Call) => Effect.Effect<A, E2, R3>,
      call: Policy.Call,
      number: number,
      state: unknown
    ): Effect.Effect<A, E2, R3> => {
      const view = call.withAttempt(number)
      return withExit(next(view), (exit) => {
        if (isInterruption(exit)) return exit
        const verdict = view.verdict(exit)
        if (!isWanted(view, exit, verdict)) {
          if (number > 1 && verdict === "success") reporter.emit(call, { _tag: "RetrySucceeded", attempt: number })
          return exit
        }
        const planned = Effect.onError(plan(call, exit, number, state), () => call.discard(exit))
        return Effect.flatMap(planned, (wait) => {
          if (typeof wait === "string") {
            reporter.emit(call, { _tag: "RetryStopped", reason: wait })
            if (number > 1 || !isLeftToCaller(call, exit, wait)) call.state.giveUp()
            return exit
          }
          const delayMillis = wait.delayMillis!
          reporter.emit(call, { _tag: "Retrying", attempt: number + 1, delayMillis })
          return call.discard(exit).pipe(
            Effect.zipRight(call.sleep(delayMillis)),
            Effect.flatMap(() => tryOnce(next, call, number + 1, wait.state))
          )
        })
      })
    }

    return Policy.stage({
      name: "retry",
      cooperative: true,
      reporter,
      settings: () => ({ times, maxRetryAfterMillis, ...describeBackoff(backoff, times), ...describeBudget(account) }),
      state: (now) => ({ budgetLeft: account?.balance(now) }),
      run: (next, call) => {
        if (account !== undefined) {
          const now = call.now()
          account.deposit(now)
          showBudget(account.balance(now))
        }
        return tryOnce(next, call, 1, backoff.initial)
      }
    })
  })

type AnyExit = Exit.Exit<unknown, unknown>

interface Wait {
  readonly delayMillis: number | undefined
  readonly state: unknown
}

/**
 * A first attempt that only lacked the time or the setting for a retry leaves that to the caller, unless the dependency
 * asked for a wait, of which the caller would know nothing.
 */
const isLeftToCaller = (call: Policy.Call, exit: AnyExit, reason: StopReason): boolean =>
  reason === "exhausted" ||
  (reason === "deadline" && (Predicate.isTagged(errorOf(exit), "TimedOut") || call.retryAfterMillis(exit) === 0))

const defaultBudget: Effect.Effect<RetryBudget.RetryBudget> = Effect.flatMap(
  Effect.serviceOption(RetryBudget.RetryBudget),
  Option.match({ onNone: () => RetryBudget.make(), onSome: Effect.succeed })
)

/** Past this many retries, the worst case takes every wait at its cap. */
const WAITS_SUMMED = 1000

const describeBackoff = (backoff: object, times: number): Policy.Details => {
  const settings = backoffSettings.get(backoff)
  if (settings === undefined) return { backoff: "custom" }
  const { jitter } = settings
  const waits = longestWaits(settings, Math.min(times, WAITS_SUMMED))
  const restMillis = settings.maxMillis === 0 ? 0 : (times - waits.length) * settings.maxMillis
  return {
    backoff: settings.factor === 1 && jitter === "none" ? "fixed" : "exponential",
    ...settings,
    jitter: typeof jitter === "object" ? `${jitter.min} to ${jitter.max}` : jitter,
    longestBackoffMillis: waits.reduce((sum, wait) => sum + wait, restMillis)
  }
}

const describeBudget = (account: Account | undefined): Policy.Details => ({
  budget: account !== undefined,
  ...Object.fromEntries(
    Object.entries(account?.settings() ?? {}).map(([key, value]) => [
      `budget${key[0]!.toUpperCase()}${key.slice(1)}`,
      value
    ])
  )
})
