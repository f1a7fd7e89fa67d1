/**
 * The same stages protect or harm a dependency depending on their order: limiters outside a retry let retries pass
 * uncounted, and hold a permit while they sleep. This module takes one record of options and applies the safe order.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Schedule from "effect/Schedule"
import type * as Breaker from "../breaker/Breaker.js"
import type * as ConcurrencyLimit from "../concurrency/ConcurrencyLimit.js"
import type { BreakerOpen, Overloaded, RateLimited, Throttled, TimedOut } from "../../Errors.js"
import type * as Hedge from "../hedge/Hedge.js"
import { stageFor } from "../../kernel/entry.js"
import { checkOf } from "../../kernel/options.js"
import * as Policy from "../../Policy.js"
import type * as RateLimit from "../rate-limit/RateLimit.js"
import type * as Retry from "../retry/Retry.js"
import { standardOrder } from "./order.js"
import type * as Throttle from "../throttle/Throttle.js"
import type * as Timeout from "../timeout/Timeout.js"

/** The stages, outermost first. Each takes its options or a ready stage, such as a tag. By default it is left out. */
export interface Options {
  /** The limit on the whole call, with its queueing and backoff. */
  readonly timeout?: Duration.DurationInput | Policy.Stage | undefined
  /** As for `Retry.make`. */
  readonly retry?: Retry.Options<unknown, unknown, unknown, unknown, unknown> | Policy.Stage | undefined
  /** As for `Hedge.make`. */
  readonly hedge?: Hedge.Options | Policy.Stage | undefined
  /** As for `Breaker.make`. */
  readonly breaker?: Breaker.Options | Policy.Stage | undefined
  /** As for `Throttle.make`. */
  readonly throttle?: Throttle.Options | Policy.Stage | undefined
  /** As for `RateLimit.make`. */
  readonly rateLimit?: RateLimit.Options | Policy.Stage | undefined
  /** With a `limit`, as for `ConcurrencyLimit.make`. Without one, as for `ConcurrencyLimit.adaptive`. */
  readonly concurrency?: ConcurrencyLimit.Options | ConcurrencyLimit.AdaptiveOptions | Policy.Stage | undefined
  /** The limit on the work of each attempt: a duration, or as for `Timeout.adaptive`. */
  readonly attemptTimeout?: Duration.DurationInput | Timeout.AdaptiveOptions | Policy.Stage | undefined
}

interface Errors {
  readonly timeout: TimedOut
  readonly retry: never
  readonly hedge: never
  readonly breaker: BreakerOpen
  readonly throttle: Throttled
  readonly rateLimit: RateLimited
  readonly concurrency: Overloaded
  readonly attemptTimeout: TimedOut
}

type Added<Given, Default> = Given extends undefined
  ? never
  : Given extends Policy.Stage
    ? Policy.ErrorOf<Given>
    : Default

/** The errors that a policy with these options adds to a call. */
export type ErrorOf<O extends Options> =
  { [K in keyof O & keyof Errors]-?: Added<O[K], Errors[K]> }[keyof O & keyof Errors] | BuildError<StepOf<O>>

type Field<Given, K> = Given extends unknown ? Given[K & keyof Given] : never
type EffectIn<Given> =
  Given extends Effect.Effect<unknown, unknown, unknown>
    ? Given
    : Given extends Schedule.Schedule<unknown, never, infer R>
      ? Effect.Effect<unknown, never, R>
      : never

/** The effect that a retry's `beforeRetry` gives. Its errors are a call's, and its services are needed to build. */
type StepOf<O> = ResultOf<Field<Field<O, "retry">, "beforeRetry">>
type ResultOf<F> = F extends (step: never) => infer Result ? Result : never

/** The effects that building the policy runs: ready stages, and a retry's budget and backoff. */
type Parts<O> = EffectIn<O[keyof O] | Field<Field<O, "retry">, "budget" | "backoff">>
type BuildError<Part> = Part extends Effect.Effect<unknown, infer E, unknown> ? E : never
type BuildContext<Part> = Part extends Effect.Effect<unknown, unknown, infer R> ? R : never

type KeyOfAny<T> = T extends unknown ? keyof T : never
type Unknown<Given, Allowed> = Exclude<KeyOfAny<Exclude<Given, Policy.Stage>>, KeyOfAny<Allowed>>

/** The compiler looks for misspelt keys only where a type is not inferred, so this forbids them itself. */
type Spelt<O> = {
  readonly [K in keyof O]: K extends keyof Options
    ? [Unknown<O[K], Options[K]>] extends [never]
      ? unknown
      : { readonly [Key in Unknown<O[K], Options[K]>]: never }
    : never
}

/**
 * Builds a policy of the stages that are given, in the order timeout, retry, hedge, breaker, throttle, rate limit,
 * concurrency limit, attempt timeout. Its error type holds the errors of those stages and no others.
 *
 * @example
 * Standard.make({ timeout: "10 seconds", retry: { times: 2 }, breaker: {}, attemptTimeout: "2 seconds" })
 */
export const make = <const O extends Options>(
  stages: O & NoInfer<Spelt<O>>,
  options?: Policy.Options
): Effect.Effect<Policy.Policy<ErrorOf<O>>, BuildError<Parts<O>>, BuildContext<Parts<O> | StepOf<O>>> =>
  Effect.suspend(() => {
    const check = checkOf("Standard.make")
    // A misspelt key would silently leave a protection out.
    const keys = standardOrder.map(({ key }) => key)
    for (const key of Object.keys(stages)) check.oneOf("each key", key, keys)
    const chosen = standardOrder.flatMap((entry) => {
      const given: unknown = stages[entry.key as keyof Options]
      if (given === undefined) return []
      if (Effect.isEffect(given)) return [given as Policy.Stage]
      const stage =
        stageFor(entry, given, "Standard.make") ??
        check.refuse(entry.key, given, "that stage's options, or an Effect that yields a policy")
      return [stage.make(given as never)]
    })
    return Policy.make(chosen, options)
  }) as never
