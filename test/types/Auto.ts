import type { Effect } from "effect"
import { Auto, type Errors, type Policy } from "effect-resilience"
import { expectTypeOf } from "vitest"

type Always = Errors.TimedOut | Errors.Overloaded | Errors.BreakerOpen

expectTypeOf(Auto.make({ timeout: "4 seconds", perKey: true })).toEqualTypeOf<Effect.Effect<Policy.Policy<Always>>>()

expectTypeOf(Auto.make({ timeout: "4 seconds", rateLimit: { limit: 10, per: "1 second" } })).toEqualTypeOf<
  Effect.Effect<Policy.Policy<Always | Errors.RateLimited>>
>()

// @ts-expect-error A misspelt option would leave its protection out.
void Auto.make({ timeout: "4 seconds", maxWait: 10 })
