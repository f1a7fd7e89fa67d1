/**
 * The options of `Retry`, and how a file describes its backoff and its budget.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Schedule from "effect/Schedule"
import type { Keep } from "../../kernel/optionKinds.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import * as Backoff from "./Backoff.js"
import { exponentialOptions, retryAfterOptions } from "./backoffOptions.js"
import { type BeforeRetry, beforeRetryOptions } from "./beforeRetry.js"
import * as RetryBudget from "./RetryBudget.js"

export interface Options<E = never, R = never, R2 = never, X = never, R3 = never> {
  // npm run docs comments these from retryOptions
  /** The most retries after the first attempt. A whole number from 0, or infinite. */
  readonly times: number
  /**
   * The waits between attempts. Its input is the error, or a success that is transient. Retrying ends when it does.
   * Default: exponential from 100 ms to 10 s, with full jitter.
   */
  readonly backoff?: Schedule.Schedule<unknown, never, R2> | undefined
  /**
   * An effect that yields the budget, or `false` for none. Default: that of `RetryBudget.layer`, or else a
   * `RetryBudget.make()` for this stage alone.
   */
  readonly budget?: Effect.Effect<RetryBudget.RetryBudget, E, R> | false | undefined
  /** A longer `retryAfter` ends the retries. A duration from 0, or infinite. Default: 1 minute. */
  readonly maxRetryAfter?: Duration.DurationInput | undefined
  /**
   * `(error, verdict)` says at once whether a typed error is retried. `undefined` leaves it to the verdict. Default:
   * transient errors are retried.
   */
  while?(this: void, error: unknown, verdict: Policy.Verdict): boolean | undefined
  /**
   * `({ attempt, exit, delay })` runs before each retry, within the deadline. Its failure ends the call. Default: none.
   */
  readonly beforeRetry?: BeforeRetry<X, R3> | undefined
}

const FIRST_WAIT_MILLIS = 100
const LONGEST_WAIT_MILLIS = 10_000

/** If only one bound is given, the default of the other moves to fit it. */
const backoffOf = (written: number | { readonly base?: number; readonly max?: number }) => {
  if (typeof written === "number") return Backoff.fixed(written)
  const { base = Math.min(FIRST_WAIT_MILLIS, written.max ?? Infinity), max = Math.max(LONGEST_WAIT_MILLIS, base) } =
    written
  return Backoff.exponential({ ...written, base, max })
}

const backoffInFile = Stage.either(
  [
    Stage.duration({}),
    Stage.group({
      ...exponentialOptions,
      base: Stage.duration({ defaultText: `${FIRST_WAIT_MILLIS}ms` }, exponentialOptions.base.meaning),
      max: Stage.duration(
        { atLeast: "base", defaultText: `${LONGEST_WAIT_MILLIS / 1000}s` },
        exponentialOptions.max.meaning
      )
    })
  ],
  {},
  "The waits between attempts: one fixed duration, or waits that grow."
)

type Budget = Effect.Effect<RetryBudget.RetryBudget>

const providedOr = (own: Budget): Budget =>
  Effect.flatMap(
    Effect.serviceOption(RetryBudget.RetryBudget),
    Option.match({ onNone: () => own, onSome: Effect.succeed })
  )

const budgetOf = (
  written: boolean | RetryBudget.Options | RetryBudget.RefillingOptions,
  keep: Keep
): Budget | false => {
  if (typeof written === "boolean") return written && providedOr(keep(RetryBudget.ratioDescriptor, {}))
  return "capacity" in written
    ? keep(RetryBudget.refillingDescriptor, written)
    : keep(RetryBudget.ratioDescriptor, written)
}

const budgetInFile = Stage.either(
  [RetryBudget.refillingDescriptor.options, RetryBudget.ratioDescriptor.options, Stage.boolean({})],
  { default: true, defaultText: "a ratio budget of its own" },
  "The bound on the retries of all calls together, or false for none."
)

export const retryOptions = {
  times: Stage.integer(
    { min: 0, infinite: true, required: true, otherNames: /^(max)?(retry)?(attempts|retries|count)$/ },
    "The most retries after the first attempt."
  ),
  backoff: Stage.custom(
    (value): value is Schedule.Schedule<unknown, never, unknown> => Schedule.isSchedule(value),
    {
      expected: "a Schedule, such as Backoff.fixed(100)",
      default: () => backoffOf({}),
      defaultText: `exponential from ${FIRST_WAIT_MILLIS} ms to ${LONGEST_WAIT_MILLIS / 1000} s, with full jitter`,
      file: { option: backoffInFile, convert: backoffOf }
    },
    "The waits between attempts. Its input is the error, or a success that is transient. Retrying ends when it does."
  ),
  budget: Stage.custom(
    (value): value is Effect.Effect<RetryBudget.RetryBudget, unknown, unknown> | false =>
      value === false || Effect.isEffect(value),
    {
      expected: "false, or an Effect that yields a budget, such as RetryBudget.make()",
      default: () => providedOr(RetryBudget.make()),
      defaultText: "that of `RetryBudget.layer`, or else a `RetryBudget.make()` for this stage alone",
      file: { option: budgetInFile, convert: budgetOf }
    },
    "An effect that yields the budget, or `false` for none."
  ),
  ...retryAfterOptions,
  while: Stage.callback<NonNullable<Options["while"]>>(
    { defaultText: "transient errors are retried" },
    "`(error, verdict)` says at once whether a typed error is retried. `undefined` leaves it to the verdict."
  ),
  ...beforeRetryOptions
}
