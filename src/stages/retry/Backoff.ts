/**
 * Callers that fail together and wait equally long retry together. These are plain `Schedule`s that spread them out,
 * and combinators that give `Effect.retry` the rules that `Retry` follows.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import * as Random from "effect/Random"
import * as Schedule from "effect/Schedule"
import { backoffSettings, type BackoffSettings, drawWait, type Jitter } from "../../lib/backoff.js"
import { millisLeft, readContext } from "../../kernel/context.js"
import { checkOf } from "../../kernel/options.js"
import { readNow } from "../../kernel/readOptions.js"
import { exponentialOptions, retryAfterOptions } from "./backoffOptions.js"
import { retryAfterOfError } from "../../kernel/verdict.js"
import { reviseDelays, unfoldDelays } from "../../compat/schedule.js"
import type { RetryBudget } from "./RetryBudget.js"

export interface ExponentialOptions {
  // npm run docs comments these from src/stages/retry/backoffOptions.ts#exponentialOptions
  /** The first wait, before jitter. A duration from 0. */
  readonly base: Duration.DurationInput
  /** No wait is longer, whatever the jitter. A duration from `base`. */
  readonly max: Duration.DurationInput
  /** The growth from one wait to the next. A number from 1. Default: 2. */
  readonly factor?: number | undefined
  /**
   * How a wait is drawn: a name, a fraction, or a range of factors. One of `"full"`, `"equal"`, `"decorrelated"`,
   * `"none"`, or a number from 0 up to 1. Default: `"full"`.
   */
  readonly jitter?: Jitter | undefined
}

export interface RetryAfterOptions {
  // npm run docs comments these from src/stages/retry/backoffOptions.ts#retryAfterOptions
  /** A longer `retryAfter` ends the retries. A duration from 0, or infinite. Default: 1 minute. */
  readonly maxRetryAfter?: Duration.DurationInput | undefined
}

/** The same wait every time, without end. Its output is the wait. It throws on a bad `delay`. */
export const fixed = (delay: Duration.DurationInput): Schedule.Schedule<Duration.Duration> => {
  const millis = checkOf("Backoff.fixed").millis("delay", delay)
  return fromSettings({ baseMillis: millis, maxMillis: millis, factor: 1, jitter: "none" })
}

/**
 * Waits that grow up to a cap, without end. Its output is the wait. It throws on a bad option.
 *
 * @example
 * Backoff.exponential({ base: "100 millis", max: "5 seconds", jitter: "equal" })
 */
export const exponential = (options: ExponentialOptions): Schedule.Schedule<Duration.Duration> =>
  fromSettings(readNow("Backoff.exponential", exponentialOptions, options))

/** Lengthens each wait to the error's `retryAfter`, and ends the schedule at one above the ceiling. */
export const withRetryAfter: {
  (options?: RetryAfterOptions): <Out, In, R>(schedule: Schedule.Schedule<Out, In, R>) => Schedule.Schedule<Out, In, R>
  <Out, In, R>(schedule: Schedule.Schedule<Out, In, R>, options?: RetryAfterOptions): Schedule.Schedule<Out, In, R>
} = dual(
  (args) => Schedule.isSchedule(args[0]),
  <Out, In, R>(schedule: Schedule.Schedule<Out, In, R>, options: RetryAfterOptions = {}) => {
    const { maxRetryAfterMillis } = readNow("Backoff.withRetryAfter", retryAfterOptions, options)
    return reviseDelays(schedule, (delayMillis, error, now) => {
      const leastMillis = retryAfterOfError(error, now)
      const tooLong = leastMillis > maxRetryAfterMillis || leastMillis === Infinity
      // Effect's own sleep cuts a fraction of a millisecond off.
      return Effect.succeed(tooLong ? undefined : Math.max(delayMillis, Math.ceil(leastMillis)))
    })
  }
)

/** Ends the schedule instead of starting a wait that would end at or past the deadline. */
export const withinDeadline = <Out, In, R>(schedule: Schedule.Schedule<Out, In, R>): Schedule.Schedule<Out, In, R> =>
  reviseDelays(schedule, (delayMillis) =>
    readContext(({ deadline }, now) => (delayMillis < millisLeft(deadline, now) ? delayMillis : undefined))
  )

/**
 * Pays for each retry from a budget, and ends the schedule when it cannot. Apply it last, so that it pays only for
 * retries that happen. A schedule never sees a success, so record each call with `budget.track`.
 *
 * @example
 * budget.track(Effect.retry(call, backoff.pipe(Backoff.withinDeadline, Backoff.withinBudget(budget))))
 */
export const withinBudget: {
  (budget: RetryBudget): <Out, In, R>(schedule: Schedule.Schedule<Out, In, R>) => Schedule.Schedule<Out, In, R>
  <Out, In, R>(schedule: Schedule.Schedule<Out, In, R>, budget: RetryBudget): Schedule.Schedule<Out, In, R>
} = dual(2, <Out, In, R>(schedule: Schedule.Schedule<Out, In, R>, budget: RetryBudget) =>
  reviseDelays(schedule, (delayMillis) =>
    Effect.map(budget.accounts.of().withdraw, (isPaid) => (isPaid ? delayMillis : undefined))
  )
)

const fromSettings = (settings: BackoffSettings): Schedule.Schedule<Duration.Duration> => {
  const random = settings.jitter === "none" ? Effect.succeed(0) : Random.next
  const schedule = unfoldDelays({ retry: 0, waitMillis: settings.baseMillis }, ({ retry, waitMillis }) =>
    Effect.map(random, (draw) => ({ retry: retry + 1, waitMillis: drawWait(settings, retry, waitMillis, draw) }))
  )
  backoffSettings.set(schedule, settings)
  return schedule
}
