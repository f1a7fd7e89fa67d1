/**
 * What an operator can read of a policy, and how they overrule it.
 */
import * as Effect from "effect/Effect"
import { flatten, type Stages } from "./chain.js"
import { type Health, healthOf, problemIf } from "./health.js"
import type { Forced, PolicyState } from "./policyState.js"
import { withNow } from "./time.js"

/** `R` is what they need: nothing on a policy, and the service on its tag. */
export interface Controls<out R = never> {
  /** How the dependency is doing now. It needs no traffic to recover. */
  readonly health: Effect.Effect<Health, never, R>
  /** Has its breaker or `Auto` refuse every call with `BreakerOpen`, until `release`. Without either it is a defect. */
  readonly forceOpen: Effect.Effect<void, never, R>
  /** Has its breaker or `Auto` admit every call, and count none, until `release`. Without either it is a defect. */
  readonly forceClosed: Effect.Effect<void, never, R>
  /** Ends a forced state: the breaker is closed, with nothing counted. It does nothing to one that is not forced. */
  readonly release: Effect.Effect<void, never, R>
  /** Starts no attempt until `resume`. Up to 10,000 calls wait, each within its deadline. */
  readonly pause: Effect.Effect<void, never, R>
  readonly resume: Effect.Effect<void, never, R>
}

export const controlNames = ["health", "forceOpen", "forceClosed", "release", "pause", "resume"] as const

export const controlsOf = (stages: Stages, policy: PolicyState): Controls => {
  const hasBreaker = () => flatten(stages).some(({ force }) => force !== undefined)
  const force = (state?: Forced) => {
    policy.orders.forced = state
    for (const stage of flatten(stages)) stage.force?.(state)
  }
  // A policy without stages is a test's `Noop`, so forcing it is no defect.
  const forcing = (state: Forced) =>
    Effect.sync(() => {
      if (hasBreaker() || stages.length === 0) return force(state)
      throw new Error(`${policy.name}: it has no Breaker and no Auto, so it cannot be forced ${state}`)
    })
  const pausing = (isPaused: boolean) =>
    Effect.suspend(() => {
      const [own] = policy.orders.pauses
      if (own.isOn === isPaused) return Effect.void
      if (isPaused) own.begin(hasBreaker())
      else own.end()
      return isPaused ? Effect.logWarning(`${policy.name}: paused`) : Effect.logInfo(`${policy.name}: resumed`)
    })
  return {
    health: withNow((now) => {
      const { pause } = policy
      const problems = [
        ...problemIf(pause !== undefined, "degraded", `paused, with ${pause?.waiting} calls waiting`),
        ...[...policy.healthChecks].flatMap((check) => check(now)),
        ...policy.trouble.problems(now)
      ]
      return Effect.succeed(healthOf(problems))
    }),
    forceOpen: forcing("open"),
    forceClosed: forcing("closed"),
    release: Effect.sync(() => {
      force()
      policy.trouble.forget()
    }),
    pause: pausing(true),
    resume: pausing(false)
  }
}
