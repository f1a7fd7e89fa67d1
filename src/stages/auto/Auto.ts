/**
 * The right retries, breaker and limit depend on a fault that has not happened yet. A user knows one number: how long
 * the caller can wait. `Auto` works out the rest from that and from what it measures, and spends the time on getting
 * the call through.
 */
import type * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Runtime from "effect/Runtime"
import { BreakerOpen, Overloaded, type RateLimited, type TimedOut } from "../../Errors.js"
import { type Stages, switching } from "../../kernel/chain.js"
import { policyOf, stagesOf } from "../../kernel/policy.js"
import { prepareChange } from "../../kernel/reconfigure.js"
import { makeReporter, type Reporter } from "../../kernel/reporter.js"
import { withDefaultRepeatable } from "../../kernel/views.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { breakerEvents } from "../breaker/events.js"
import { limitRules } from "../deadline-limit/reported.js"
import { hedgeEvents } from "../hedge/events.js"
import { SendQueue } from "../send-queue/sendQueue.js"
import { type WaitingSettings, waitingOptions } from "../send-queue/perKey.js"
import { PaceRule } from "../pacing/paceRule.js"
import * as RateLimit from "../rate-limit/RateLimit.js"
import { overdueMillis } from "../resend/overdue.js"
import { resending, resendRepeats } from "../resend/trigger.js"
import { type BeforeRetry, beforeRetryOptions, stepOf } from "../retry/beforeRetry.js"
import { retryEvents } from "../retry/events.js"
import { within } from "../timeout/within.js"
import { outageRules } from "../waiting-breaker/reported.js"
import { retries } from "./retry.js"

export interface Options<X = never, R = never> {
  // npm run docs comments these from descriptor
  /** How long a caller can wait. A duration above 0. */
  readonly timeout: Duration.DurationInput
  /** Whether calls that do not say may be retried and run twice at once. Say `true` for reads. Default: not said. */
  readonly repeatable?: boolean | undefined
  /** Whether a repeatable call is sent again while an overdue attempt runs. Default: `true`. */
  readonly resend?: boolean | undefined
  /**
   * `({ attempt, exit, delay })` runs before each retry, within the deadline. Its failure ends the call. Default: none.
   */
  readonly beforeRetry?: BeforeRetry<X, R> | undefined
  /** Whether each key is a dependency of its own. 10,000 are remembered. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** The most calls that wait at once, over all keys. A whole number from 0. Default: 10,000. */
  readonly maxWaiting?: number | undefined
  /**
   * A known quota, for each key, which every attempt keeps to. A call waits for it for up to three quarters of the
   * timeout. Default: none.
   */
  readonly rateLimit?: RateLimit.Options | undefined
}

/**
 * A whole policy that tunes itself. It keeps calls waiting through a short outage, retries scattered failures, resends
 * lost attempts, keeps the dependency's queue short, and paces all calls by a `retryAfter`. It repeats a call that is not
 * marked `repeatable` only on proof that the dependency did not act, or on an error with `transient: true`.
 *
 * @example
 * class Payments extends Policy.Service<Payments>()("Payments", [Auto.make({ timeout: "4 seconds" })]) {}
 */
export function make<X = never, R = never>(
  options: Options<X, R> & { readonly rateLimit?: undefined }
): Effect.Effect<Policy.Policy<TimedOut | Overloaded | BreakerOpen | NoInfer<X>>, never, NoInfer<R>>
export function make<X = never, R = never>(
  options: Options<X, R>
): Effect.Effect<Policy.Policy<TimedOut | Overloaded | BreakerOpen | RateLimited | NoInfer<X>>, never, NoInfer<R>>
export function make(options: Options<unknown, unknown>): Effect.Effect<Policy.Policy<unknown>> {
  return descriptor.make(options)
}

interface Settings extends WaitingSettings {
  readonly repeatable: boolean | undefined
  readonly resend: boolean
  readonly beforeRetry: BeforeRetry<unknown, unknown> | undefined
  readonly rateLimit: RateLimit.Options | undefined
}

/** The share of the timeout that a call may wait for the rate limit. The rest is left for the work. */
const RATE_WAIT = 3 / 4

/** @internal A file's rate limit beside `auto` is a stage of its own, with the same defaults. */
export const rateLimitDefaults = (
  timeoutMillis: number,
  maxWaiting: number = waitingOptions.maxWaiting.default
): { readonly maxWait: number; readonly queue: number; readonly fair: boolean } => ({
  maxWait: RATE_WAIT * timeoutMillis,
  queue: maxWaiting,
  fair: true
})

const isRateOptions = (value: unknown): value is RateLimit.Options =>
  Predicate.isRecord(value) && !Effect.isEffect(value)

/** @internal */
export const descriptor = Stage.define({
  name: "auto",
  constructorName: "Auto.make",
  meaning: "A whole policy that tunes itself from its timeout.",
  options: {
    ...waitingOptions,
    repeatable: Stage.boolean(
      { defaultText: "not said" },
      "Whether calls that do not say may be retried and run twice at once. Say `true` for reads."
    ),
    resend: Stage.boolean({ default: true }, "Whether a repeatable call is sent again while an overdue attempt runs."),
    ...beforeRetryOptions,
    rateLimit: Stage.custom(
      isRateOptions,
      { expected: "the options of RateLimit.make" },
      "A known quota, for each key, which every attempt keeps to. A call waits for it for up to three quarters of the timeout."
    )
  },
  validate: ({ rateLimit: given, ...rest }): Settings => {
    const { fair, maxWait, queue } = rateLimitDefaults(rest.timeoutMillis, rest.maxWaiting)
    const rateLimit = given && {
      ...given,
      maxWait: given.maxWait ?? maxWait,
      queue: given.queue ?? queue,
      fair: given.fair ?? fair
    }
    if (rateLimit !== undefined) RateLimit.descriptor.check(rateLimit)
    return { ...rest, rateLimit }
  },
  refusals: [BreakerOpen, Overloaded],
  events: breakerEvents,
  explain: ({ timeoutMillis }) => ({ waitMillis: timeoutMillis, waitYields: true }),
  create: (stage) =>
    Effect.gen(function* () {
      const { reporter } = stage
      const settings = () => stage.settings
      const queue = new SendQueue(reporter, settings, [
        outageRules(reporter, false),
        (traffic) => new PaceRule(traffic, false),
        limitRules(reporter)
      ])
      const resend = resendOf(yield* makeReporter("resend", hedgeEvents), queue)
      const context = yield* Effect.context<never>()
      const beforeRetry = () => stepOf(settings().beforeRetry, context as Context.Context<unknown>)
      const stages: ReadonlyArray<Policy.Policy<unknown>> = [
        timeoutOf(settings),
        policyOf(retries(yield* makeReporter("retry", retryEvents), queue, beforeRetry)),
        stage.policy({
          cooperative: true,
          eager: true,
          run: queue.run,
          state: queue.state,
          health: queue.health,
          force: queue.force,
          settings: () => {
            const { beforeRetry: _step, rateLimit: _limit, ...shown } = settings()
            return shown
          }
        })
      ]
      let limiter: RateLimit.RateLimit | undefined
      let members: Stages = []
      const runtime = yield* Effect.runtime()
      // A reload may add the resends or the rate limit, change them or take them away.
      const follow = ({ rateLimit, resend: resends }: Settings): void => {
        if (limiter !== undefined && rateLimit !== undefined) prepareChange(limiter, rateLimit)?.()
        else limiter = rateLimit && Runtime.runSync(runtime)(RateLimit.make(rateLimit))
        members = [...stages, ...(resends ? [resend] : []), ...(limiter ? [limiter] : [])].flatMap(stagesOf)
      }
      follow(settings())
      stage.onReload(follow)
      return policyOf(switching(() => members))
    })
})

/** The outermost stage, which also gives calls the default for `repeatable`. */
const timeoutOf = (settings: () => Settings): Policy.Policy<TimedOut> =>
  policyOf<TimedOut>({
    name: "timeout",
    cooperative: true,
    eager: true,
    settings: () => ({ durationMillis: settings().timeoutMillis }),
    explain: () => ({ timeLimit: { usualMillis: settings().timeoutMillis, longestMillis: settings().timeoutMillis } }),
    run: (next, call) => {
      const { repeatable, timeoutMillis } = settings()
      return within(timeoutMillis, next, repeatable === undefined ? call : withDefaultRepeatable(call, repeatable))
    }
  })

/** It reads what the send queue has measured. */
const resendOf = (reporter: Reporter, { dependencies, settings }: SendQueue): Policy.Policy =>
  policyOf({
    name: "resend",
    cooperative: true,
    eager: true,
    reporter,
    explain: () => ({ repeats: resendRepeats }),
    state: () => (settings().perKey ? {} : { afterMillis: overdueMillis(dependencies.common.traffic) }),
    run: resending(reporter, (call) => dependencies.of(call).traffic)
  })
