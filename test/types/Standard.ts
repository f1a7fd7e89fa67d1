import { Config, type ConfigError, Context, Duration, Effect, Schedule } from "effect"
import {
  Backoff,
  Breaker,
  type Errors,
  Hedge,
  Policy,
  Retry,
  RetryBudget,
  Standard,
  Throttle,
  Timeout
} from "effect-resilience"
import { expectTypeOf } from "vitest"

type Built<X, E = never, R = never> = Effect.Effect<Policy.Policy<X>, E, R>
type All = Errors.TimedOut | Errors.BreakerOpen | Errors.Throttled | Errors.RateLimited | Errors.Overloaded

expectTypeOf(Policy.make([Breaker.make({ slowAfter: 100, openFor: Backoff.fixed(100) })])).toEqualTypeOf<
  Built<Errors.BreakerOpen>
>()
expectTypeOf(Throttle.make()).toEqualTypeOf<Built<Errors.Throttled>>()
expectTypeOf(Hedge.make({ after: { percentile: 0.95 } })).toEqualTypeOf<Built<never>>()
expectTypeOf(Policy.make([Timeout.adaptive({ base: 100 })])).toEqualTypeOf<Built<Errors.TimedOut>>()

expectTypeOf(Standard.make({})).toEqualTypeOf<Built<never>>()
expectTypeOf(Standard.make({ retry: { times: 2 }, hedge: { after: 50 } })).toEqualTypeOf<Built<never>>()
expectTypeOf(Standard.make({ timeout: Duration.seconds(1) })).toEqualTypeOf<Built<Errors.TimedOut>>()
expectTypeOf(Standard.make({ attemptTimeout: { base: 100 } })).toEqualTypeOf<Built<Errors.TimedOut>>()
expectTypeOf(Standard.make({ breaker: {}, throttle: undefined })).toEqualTypeOf<Built<Errors.BreakerOpen>>()
expectTypeOf(Standard.make({ concurrency: {} })).toEqualTypeOf<Built<Errors.Overloaded>>()
expectTypeOf(
  Standard.make({
    timeout: "10 seconds",
    retry: { times: 2, backoff: Backoff.exponential({ base: 10, max: 100 }), while: (error) => error !== "no" },
    hedge: { after: { percentile: 0.95 } },
    breaker: { consecutiveFailures: 5, openFor: Schedule.exponential(1000) },
    throttle: {},
    rateLimit: { algorithm: "token-bucket", limit: 100, per: "1 second" },
    concurrency: { limit: 10 },
    attemptTimeout: "2 seconds"
  })
).toEqualTypeOf<Built<All>>()

// A stage that may be there adds its error.
declare const maybe: { readonly throttle?: Throttle.Options; readonly breaker: Breaker.Options | undefined }
expectTypeOf(Standard.make(maybe)).toEqualTypeOf<Built<Errors.Throttled | Errors.BreakerOpen>>()

// A ready stage brings its own errors and needs.
class Shared extends Context.Tag("Shared")<Shared, Policy.Policy<Errors.RateLimited | Errors.StoreUnavailable>>() {}
expectTypeOf(Standard.make({ rateLimit: Shared })).toEqualTypeOf<
  Built<Errors.RateLimited | Errors.StoreUnavailable, never, Shared>
>()
expectTypeOf(Standard.make({ timeout: Effect.flatMap(Config.duration("LIMIT"), Timeout.make) })).toEqualTypeOf<
  Built<Errors.TimedOut, ConfigError.ConfigError>
>()
expectTypeOf(Standard.make({ retry: Retry.make({ times: 1 }), breaker: Breaker.make() })).toEqualTypeOf<
  Built<Errors.BreakerOpen>
>()

// So do a retry's budget and backoff.
declare const backoff: Schedule.Schedule<number, unknown, Shared>
expectTypeOf(Standard.make({ retry: { times: 1, budget: RetryBudget.RetryBudget, backoff } })).toEqualTypeOf<
  Built<never, never, RetryBudget.RetryBudget | Shared>
>()
expectTypeOf(Standard.make({ retry: { times: 1, budget: false } })).toEqualTypeOf<Built<never>>()

class Bank extends Policy.Service<Bank>()("Bank", Standard.make({ timeout: 100, breaker: {} })) {}
expectTypeOf(Bank.run(Effect.succeed(1))).toEqualTypeOf<
  Effect.Effect<number, Errors.TimedOut | Errors.BreakerOpen, Bank>
>()

// @ts-expect-error: a misspelt stage
export const misspelt = Standard.make({ timeout: 100, braeker: {} })
// @ts-expect-error: a misspelt option
export const misspeltOption = Standard.make({ concurrency: { limit: 1, qeue: 2 } })
// @ts-expect-error: a retry needs its number of times
export const incomplete = Standard.make({ retry: {} })
