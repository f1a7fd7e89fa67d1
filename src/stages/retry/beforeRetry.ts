/**
 * The option `beforeRetry` of `Retry` and `Auto`: a step of the user's between two attempts, such as renewing a token.
 */
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import * as Stage from "../../Stage.js"

export interface RetryStep {
  /** The number of the attempt that has failed, from 1. */
  readonly attempt: number
  /** Its result. A response's body has been released. */
  readonly exit: Exit.Exit<unknown, unknown>
  /** The least wait before the next attempt. */
  readonly delay: Duration.Duration
}

/** `X` is the error that it can end a call with, and `R` the services that building the stage then needs. */
export type BeforeRetry<X = never, R = never> = (
  step: RetryStep
) => Effect.Effect<unknown, X, R> | PromiseLike<unknown> | void

export const beforeRetryOptions = {
  beforeRetry: Stage.callback<BeforeRetry<unknown, unknown>>(
    {},
    "`({ attempt, exit, delay })` runs before each retry, within the deadline. Its failure ends the call."
  )
}

/** The step as an effect. `context` has the services that the stage was built with. */
export const stepOf = (
  beforeRetry: BeforeRetry<unknown, unknown> | undefined,
  context: Context.Context<unknown>
): ((step: RetryStep) => Effect.Effect<unknown, unknown>) | undefined =>
  beforeRetry &&
  ((step) => {
    const result = beforeRetry(step)
    if (Effect.isEffect(result)) {
      // The caller's own services, such as its span and its deadline, come first.
      return Effect.flatMap(Effect.context(), (own) => Effect.provide(result, Context.merge(context, own)))
    }
    return Predicate.isPromiseLike(result)
      ? Effect.tryPromise({ try: () => result, catch: (error) => error })
      : Effect.void
  })
