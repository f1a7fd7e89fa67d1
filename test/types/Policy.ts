import { Config, type ConfigError, Effect, Exit, type Layer, Schedule, type Scope, type Types } from "effect"
import {
  Breaker,
  ConcurrencyLimit,
  type Errors,
  Policy,
  RateLimit,
  Retry,
  RetryBudget,
  Timeout
} from "effect-resilience"
import { expectTypeOf } from "vitest"

declare const work: Effect.Effect<number, "down", "Db">
type Call<X, R = never> = Effect.Effect<number, "down" | X, "Db" | R>
const limiter = RateLimit.make({ algorithm: "token-bucket", limit: 1, per: 1 })

// The error channel holds exactly the errors of the stages used.
const none = Policy.make([])
const retryOnly = Policy.make([Retry.make({ times: 1 })])
const several = Policy.make([Timeout.make(1), Retry.make({ times: 1 }), ConcurrencyLimit.make({ limit: 1 })])
const nested = Policy.make([several, limiter])
expectTypeOf<Policy.ErrorOf<typeof none>>().toBeNever()
expectTypeOf<Policy.ErrorOf<typeof retryOnly>>().toBeNever()
expectTypeOf<Policy.ErrorOf<typeof several>>().toEqualTypeOf<Errors.TimedOut | Errors.Overloaded>()
expectTypeOf<Policy.ErrorOf<typeof nested>>().toEqualTypeOf<Errors.TimedOut | Errors.Overloaded | Errors.RateLimited>()

declare const timeout: Effect.Effect.Success<ReturnType<typeof Timeout.make>>
expectTypeOf(timeout(work)).toEqualTypeOf<Call<Errors.TimedOut>>()
expectTypeOf(work.pipe(timeout.with({ key: "a" }))).toEqualTypeOf<Call<Errors.TimedOut>>()
// @ts-expect-error a policy that adds an error is not one that adds none
export const widened: Policy.Policy = timeout

// `run` gives `classify` the effect's types.
void timeout.run(work, {
  classify: (exit) => {
    expectTypeOf(exit).toEqualTypeOf<Exit.Exit<number, "down" | Errors.TimedOut>>()
    return Exit.isSuccess(exit) && exit.value > 1 ? "transient" : undefined
  }
})

// `while` may be annotated with the errors that the policy meets, and any Schedule serves.
void Retry.make({ times: 1, while: (error: "down") => error === "down", backoff: Schedule.spaced(1) })

class Payments extends Policy.Service<Payments>()("Payments", [
  Timeout.make(1),
  Breaker.make({ consecutiveFailures: 1, openFor: 1 })
]) {}
expectTypeOf(work.pipe(Payments.run)).toEqualTypeOf<Call<Errors.TimedOut | Errors.BreakerOpen, Payments>>()
expectTypeOf(Payments.runWith({ cost: 2 })(work)).toEqualTypeOf<Call<Errors.TimedOut | Errors.BreakerOpen, Payments>>()
expectTypeOf(Payments.Default).toEqualTypeOf<Layer.Layer<Payments>>()
expectTypeOf(Payments.Noop).toEqualTypeOf<Layer.Layer<Payments>>()

// One stage keeps its methods, and has no `Noop`.
class Quota extends Policy.Service<Quota>()("Quota", limiter) {}
expectTypeOf<Effect.Effect.Success<typeof Quota>>().toHaveProperty("take")
expectTypeOf(Quota).not.toHaveProperty("Noop")

// What building the stages needs, or fails with, belongs to the Layer and not to the call.
declare const scoped: Effect.Effect<Policy.Policy<"mine">, never, Scope.Scope>
class Search extends Policy.Service<Search>()("Search", [
  Effect.flatMap(Config.duration("LIMIT"), Timeout.make),
  Retry.make({ times: 1, budget: RetryBudget.RetryBudget }),
  Quota,
  scoped
]) {}
type SearchLayer = Layer.Layer<Search, ConfigError.ConfigError, RetryBudget.RetryBudget | Quota>
expectTypeOf<Types.Equals<typeof Search.Default, SearchLayer>>().toEqualTypeOf<true>()
expectTypeOf(Search.run(work)).toEqualTypeOf<Call<Errors.TimedOut | Errors.RateLimited | "mine", Search>>()

// A list of plain stages, or of none, needs nothing and cannot fail to build.
expectTypeOf(none).toEqualTypeOf<Effect.Effect<Policy.Policy>>()
expectTypeOf(retryOnly).toEqualTypeOf<Effect.Effect<Policy.Policy>>()
// @ts-expect-error an effect that yields something else is no stage
void Policy.make([Effect.succeed(1)])
