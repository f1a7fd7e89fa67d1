/**
 * A retry hides a passing fault, and a careless one turns it into an outage. This stage retries only what may succeed
 * and is safe to repeat, only while the caller is still waiting, and only as often as a budget allows.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { backoffSettings } from "../../lib/backoff.js"
import { readContext } from "../../kernel/context.js"
import type { StopReason } from "../../kernel/events.js"
import { withExit } from "../../kernel/chain.js"
import { gauges } from "../../kernel/metrics.js"
import { errorOf, isInterruption } from "../../kernel/verdict.js"
import { type Step, stepSchedule } from "../../compat/schedule.js"
import type * as Policy from "../../Policy.js"
import { flatDetails } from "../../kernel/descriptor.js"
import { describeBackoff, explain } from "./explain.js"
import { type Options, retryOptions } from "./options.js"
import * as Stage from "../../Stage.js"
import { retryEvents } from "./events.js"

export type { Options } from "./options.js"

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
): Effect.Effect<Policy.Policy, NoInfer<E>, NoInfer<R | R2>> => descriptor.make(options) as Effect.Effect<Policy.Policy>

type Settings = Stage.ValuesOf<typeof retryOptions>

const planOf = (settings: Settings) => ({ ...settings, backoff: backoffSettings.get(settings.backoff) })

const create = ({ policy, reporter, settings }: Stage.Instance<Settings>) =>
  Effect.gen(function* () {
    const { backoff, budget, maxRetryAfterMillis, times, while: isRetried } = settings
    const account = budget === false ? undefined : (yield* budget).account
    const context = yield* Effect.context<unknown>()
    const showBudget = reporter.gauge(gauges.budget, account && ((now) => account.balance(now)))

    const isWanted = (view: Policy.Call, exit: AnyExit, verdict: Policy.Verdict): boolean => {
      const isTyped = isRetried !== undefined && Exit.isFailure(exit) && Cause.isFailure(exit.cause)
      return (isTyped ? isRetried?.(errorOf(exit), verdict) : undefined) ?? view.isRetryable(exit)
    }

    const step = (call: Policy.Call, exit: AnyExit, state: unknown) => {
      const input = (Exit.isSuccess(exit) ? exit.value : (errorOf(exit) ?? Cause.squash(exit.cause))) as never
      const stepped = stepSchedule(backoff, input, state)
      // Our own schedules take no time and need no services. Another may do anything.
      return backoffSettings.has(backoff)
        ? (stepped as Effect.Effect<Step>)
        : call.wait(Effect.provide(stepped, context))
    }

    /** The wait before the next attempt, or why there will be none. The budget pays only once all else allows. */
    const plan = (call: Policy.Call, exit: AnyExit, made: number, state: unknown): Effect.Effect<Step | StopReason> =>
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

    return policy({
      cooperative: true,
      eager: true,
      settings: () => ({
        times,
        maxRetryAfterMillis,
        ...describeBackoff(planOf(settings)),
        budget: account !== undefined,
        ...flatDetails(account?.settings() ?? {}, "budget")
      }),
      state: (now) => ({ budgetLeft: account?.balance(now) }),
      run: (next, call) => {
        if (account !== undefined) {
          const now = call.now()
          account.deposit(now)
          showBudget(account.balance(now))
        }
        return tryOnce(next, call, 1, undefined)
      }
    })
  })

/** @internal A reload builds the stage anew, round the budget that it had. */
export const descriptor = Stage.define({
  name: "retry",
  constructorName: "Retry.make",
  meaning: "Retries transient failures.",
  options: retryOptions,
  events: retryEvents,
  explain: (settings, shown) => explain(planOf(settings), shown),
  create
}) as Stage.Descriptor<Options<unknown, unknown, unknown>, Policy.Policy>

type AnyExit = Exit.Exit<unknown, unknown>

/**
 * A first attempt that only lacked the time or the setting for a retry leaves that to the caller, unless the dependency
 * asked for a wait, of which the caller would know nothing.
 */
const isLeftToCaller = (call: Policy.Call, exit: AnyExit, reason: StopReason): boolean =>
  reason === "exhausted" ||
  (reason === "deadline" && (Predicate.isTagged(errorOf(exit), "TimedOut") || call.retryAfterMillis(exit) === 0))
