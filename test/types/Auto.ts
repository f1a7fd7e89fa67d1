import type { Effect } from "effect"
import { Auto, type Errors, type Policy, Retry, Standard } from "effect-resilience"
import { expectTypeOf } from "vitest"

type Always = Errors.TimedOut | Errors.Overloaded | Errors.BreakerOpen

expectTypeOf(Auto.make({ timeout: "4 seconds", perKey: true })).toEqualTypeOf<Effect.Effect<Policy.Policy<Always>>>()

expectTypeOf(Auto.make({ timeout: "4 seconds", rateLimit: { limit: 10, per: "1 second" } })).toEqualTypeOf<
  Effect.Effect<Policy.Policy<Always | Errors.RateLimited>>
>()

// @ts-expect-error A misspelt option would leave its protection out.
void Auto.make({ timeout: "4 seconds", maxWait: 10 })

// The error of `beforeRetry` is a call's, and its services are needed to build the policy.
declare const beforeRetry: (step: Retry.RetryStep) => Effect.Effect<void, "no token", "tokens">
type Built<X> = Effect.Effect<Policy.Policy<X>, never, "tokens">

expectTypeOf(Auto.make({ timeout: 1, beforeRetry })).toEqualTypeOf<Built<Always | "no token">>()
expectTypeOf(Retry.make({ times: 1, beforeRetry })).toEqualTypeOf<Built<"no token">>()
expectTypeOf(Standard.make({ retry: { times: 1, beforeRetry } })).toEqualTypeOf<Built<"no token">>()
expectTypeOf(Retry.make({ times: 1, beforeRetry: async () => 1 })).toEqualTypeOf<Effect.Effect<Policy.Policy>>()
