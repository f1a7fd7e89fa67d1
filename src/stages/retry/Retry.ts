/**
 * A retry hides a passing fault, and a careless one turns it into an outage. This stage retries only what may succeed
 * and is safe to repeat, only while the caller is still waiting, and only as often as a budget allows.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { backoffSettings } from "../../lib/backoff.js"
import { isRetryable } from "../../kernel/classify.js"
import { readContext } from "../../kernel/context.js"
import { gauges } from "../../kernel/metrics.js"
import { checkAnswer } from "../../kernel/predicates.js"
import { errorOf } from "../../kernel/verdict.js"
import { type Step, stepSchedule } from "../../compat/schedule.js"
import type * as Policy from "../../Policy.js"
import { flatDetails } from "../../kernel/descriptor.js"
import { describeBackoff, explain } from "./explain.js"
import { type Options, retryOptions } from "./options.js"
import * as Stage from "../../Stage.js"
import { stepOf } from "./beforeRetry.js"
import { retryEvents } from "./events.js"
import { type Plan, retrying } from "./loop.js"

export type { RetryStep } from "./beforeRetry.js"
export type { Options } from "./options.js"

/** The number of the attempt that is running: 1 for the first, and outside any `Retry`. */
export const attempt: Effect.Effect<number> = readContext(({ call }) => call?.attempt ?? 1)

/**
 * Retries transient results. It adds no error but that of `beforeRetry`: when it gives up, the caller gets the last result.
 *
 * @example
 * Retry.make({ times: 3, backoff: Backoff.exponential({ base: "100 millis", max: "2 seconds" }) })
 */
export const make = <E = never, R = never, R2 = never, X = never, R3 = never>(
  options: Options<E, R, R2, X, R3>
): Effect.Effect<Policy.Policy<NoInfer<X>>, NoInfer<E>, NoInfer<R | R2 | R3>> =>
  descriptor.make(options) as Effect.Effect<Policy.Policy>

type Settings = Stage.ValuesOf<typeof retryOptions>

const retriesOf = (settings: Settings) => ({ ...settings, backoff: backoffSettings.get(settings.backoff) })

const create = ({ policy, reporter, settings }: Stage.Instance<Settings>) =>
  Effect.gen(function* () {
    const { backoff, budget, maxRetryAfterMillis, times, while: isRetried } = settings
    const accounts = budget === false ? undefined : (yield* budget).accounts
    const shown = accounts?.of()
    const context = yield* Effect.context<unknown>()
    const showBudget = reporter.gauge(gauges.budget, shown && ((now) => shown.balance(now)))

    const step = (call: Policy.Call, exit: AnyExit, state: unknown) => {
      const input = (Exit.isSuccess(exit) ? exit.value : (errorOf(exit) ?? Cause.squash(exit.cause))) as never
      const stepped = stepSchedule(backoff, input, state)
      // Our own schedules take no time and need no services. Another may do anything.
      return backoffSettings.has(backoff)
        ? (stepped as Effect.Effect<Step>)
        : call.wait(Effect.provide(stepped, context))
    }

    const plan = (call: Policy.Call): Plan => {
      const own = accounts?.of(call)
      let state: unknown
      return {
        next: (_, exit, leastMillis) =>
          Effect.gen(function* () {
            if (leastMillis > maxRetryAfterMillis) return "retry-after"
            if (leastMillis >= call.remainingMillis()) return "deadline"
            const wait = yield* step(call, exit, state)
            if (wait.delayMillis === undefined) return "exhausted"
            state = wait.state
            const delayMillis = Math.max(wait.delayMillis, leastMillis)
            if (own !== undefined && delayMillis < call.remainingMillis()) {
              const isPaid = yield* own.isRemote ? call.wait(own.withdraw) : own.withdraw
              if (own === shown) showBudget(own.balance(call.now()))
              if (!isPaid) return "budget"
            }
            return delayMillis < call.remainingMillis() ? delayMillis : "deadline"
          })
      }
    }

    const loop = retrying(reporter, {
      isWanted: (view, exit) => {
        const isTyped = isRetried !== undefined && Exit.isFailure(exit) && Cause.isFailure(exit.cause)
        const answer = isTyped ? isRetried(errorOf(exit), view.verdict(exit)) : undefined
        return checkAnswer("Retry.make", "while", answer) ?? isRetryable(view, exit)
      },
      forbids: (view) => (view.attempt > times ? "exhausted" : view.mayRetry ? undefined : "unrepeatable"),
      plan,
      beforeRetry: () => stepOf(settings.beforeRetry, context)
    })

    return policy({
      cooperative: true,
      eager: true,
      settings: () => ({
        times,
        maxRetryAfterMillis,
        ...describeBackoff(retriesOf(settings)),
        budget: accounts !== undefined,
        ...flatDetails(accounts?.settings ?? {}, "budget")
      }),
      state: (now) => ({ budgetLeft: shown?.balance(now) }),
      run: (next, call) => {
        const { startedAt } = call.state
        const own = accounts?.of(call)
        own?.deposit(startedAt)
        if (own !== undefined && own === shown) showBudget(own.balance(startedAt))
        return loop(next, call)
      }
    })
  })

/** @internal A reload builds the stage anew, and keeps its budget. */
export const descriptor = Stage.define({
  name: "retry",
  constructorName: "Retry.make",
  meaning: "Retries transient failures.",
  options: retryOptions,
  events: retryEvents,
  explain: (settings, shown) => explain(retriesOf(settings), shown),
  create
}) as Stage.Descriptor<Options<unknown, unknown, unknown, unknown, unknown>, Policy.Policy>

type AnyExit = Exit.Exit<unknown, unknown>
