/**
 * The right retries, breaker and limit depend on a fault that has not happened yet. A user knows one number: how long
 * the caller can wait. `Auto` works out the rest from that and from what it measures, and spends the time on getting
 * the call through.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Runtime from "effect/Runtime"
import { BreakerOpen, Overloaded, type RateLimited, type TimedOut } from "../../Errors.js"
import { type Stages, switching } from "../../kernel/chain.js"
import { policyOf, stagesOf } from "../../kernel/policy.js"
import { prepareChange } from "../../kernel/reconfigure.js"
import { makeReporter } from "../../kernel/reporter.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { breakerEvents } from "../breaker/events.js"
import { limitRules } from "../deadline-limit/reported.js"
import { SendQueue } from "../send-queue/sendQueue.js"
import { type WaitingSettings, waitingOptions } from "../send-queue/perKey.js"
import { PaceRule } from "../pacing/paceRule.js"
import * as RateLimit from "../rate-limit/RateLimit.js"
import * as Resend from "../resend/Resend.js"
import { retryEvents } from "../retry/events.js"
import { within } from "../timeout/within.js"
import { outageRules } from "../waiting-breaker/reported.js"
import { retries } from "./retry.js"

export interface Options {
  // npm run docs comments these from descriptor
  /** How long a caller can wait. Every other time follows from it. A duration above 0. */
  readonly timeout: Duration.DurationInput
  /** Whether each key is a dependency of its own. 10,000 are remembered. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** The most calls that wait at once, over all keys. A whole number from 0. Default: 10,000. */
  readonly maxWaiting?: number | undefined
  /**
   * A known quota, which every attempt keeps to. A call waits for it for up to three quarters of the timeout. Default:
   * none.
   */
  readonly rateLimit?: RateLimit.Options | undefined
}

/**
 * A whole policy that tunes itself. It keeps calls waiting through a short outage, retries scattered failures, resends
 * lost attempts, keeps the dependency's queue short, and paces all calls by a `retryAfter`.
 *
 * @example
 * class Payments extends Policy.Service<Payments>()("Payments", [Auto.make({ timeout: "4 seconds" })]) {}
 */
export function make(
  options: Options & { readonly rateLimit?: undefined }
): Effect.Effect<Policy.Policy<TimedOut | Overloaded | BreakerOpen>>
export function make(options: Options): Effect.Effect<Policy.Policy<TimedOut | Overloaded | BreakerOpen | RateLimited>>
export function make(options: Options): Effect.Effect<Policy.Policy<unknown>> {
  return descriptor.make(options)
}

interface Settings extends WaitingSettings {
  readonly rateLimit: RateLimit.Options | undefined
}

/** The share of the timeout that a call may wait for the rate limit. The rest is left for the work. */
const RATE_WAIT = 3 / 4

/** @internal A file's rate limit beside `auto` is a stage of its own, with the same defaults. */
export const rateLimitDefaults = (
  timeoutMillis: number,
  maxWaiting: number = waitingOptions.maxWaiting.default
): { readonly maxWait: number; readonly queue: number } => ({ maxWait: RATE_WAIT * timeoutMillis, queue: maxWaiting })

const isRateOptions = (value: unknown): value is RateLimit.Options =>
  Predicate.isRecord(value) && !Effect.isEffect(value)

/** @internal */
export const descriptor = Stage.define({
  name: "auto",
  constructorName: "Auto.make",
  meaning: "A whole policy that tunes itself from its timeout.",
  options: {
    ...waitingOptions,
    rateLimit: Stage.custom(
      isRateOptions,
      { expected: "the options of RateLimit.make" },
      "A known quota, which every attempt keeps to. A call waits for it for up to three quarters of the timeout."
    )
  },
  validate: ({ rateLimit: given, ...rest }): Settings => {
    const { maxWait, queue } = rateLimitDefaults(rest.timeoutMillis, rest.maxWaiting)
    const rateLimit = given && { ...given, maxWait: given.maxWait ?? maxWait, queue: given.queue ?? queue }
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
        outageRules(reporter),
        (traffic) => new PaceRule(traffic),
        limitRules(reporter)
      ])
      const resendOptions = () => ({ timeout: settings().timeoutMillis, perKey: settings().perKey })
      const resend = yield* Resend.make(resendOptions())
      stage.onReload(() => prepareChange(resend, resendOptions())?.())
      const stages: ReadonlyArray<Policy.Policy<unknown>> = [
        timeoutOf(settings),
        policyOf(retries(yield* makeReporter("retry", retryEvents), settings, (call) => queue.backlogs.of(call))),
        stage.policy({
          cooperative: true,
          eager: true,
          run: queue.run,
          state: queue.state,
          settings: () => {
            const { rateLimit: _, ...shown } = settings()
            return shown
          }
        }),
        resend
      ]
      const [own, rateLimit] = [stages.flatMap(stagesOf), yield* rateLimitOf(stage)]
      return policyOf(switching(() => [...own, ...rateLimit()]))
    })
})

const timeoutOf = (settings: () => Settings): Policy.Policy<TimedOut> =>
  policyOf<TimedOut>({
    name: "timeout",
    cooperative: true,
    eager: true,
    settings: () => ({ durationMillis: settings().timeoutMillis }),
    explain: () => ({ timeLimit: { usualMillis: settings().timeoutMillis, longestMillis: settings().timeoutMillis } }),
    run: (next, call) => within(settings().timeoutMillis, next, call)
  })

/** A reload may add the rate limit, change it or take it away. */
const rateLimitOf = (stage: Stage.Instance<Settings>): Effect.Effect<() => Stages> =>
  Effect.map(Effect.runtime(), (runtime) => {
    let limiter: RateLimit.RateLimit | undefined
    const follow = ({ rateLimit }: Settings): void => {
      if (limiter !== undefined && rateLimit !== undefined) return prepareChange(limiter, rateLimit)?.()
      limiter = rateLimit && Runtime.runSync(runtime)(RateLimit.make(rateLimit))
    }
    follow(stage.settings)
    stage.onReload(follow)
    return () => (limiter === undefined ? [] : stagesOf(limiter))
  })
