import type { Effect, Exit, Scope, Stream } from "effect"
import { Breaker, type Errors, Policy } from "effect-resilience"
import { expectTypeOf } from "vitest"

declare const policy: Policy.Policy<Errors.BreakerOpen>
declare const source: Stream.Stream<number, "own", "needed">
declare const resource: Effect.Effect<number, "own", "needed" | Scope.Scope>
type Failure = "own" | Errors.BreakerOpen

expectTypeOf(policy.stream(source)).toEqualTypeOf<Stream.Stream<number, Failure, "needed">>()
expectTypeOf(policy.stream(source, { key: "a" })).toEqualTypeOf<Stream.Stream<number, Failure, "needed">>()
expectTypeOf(policy.scoped(resource)).toEqualTypeOf<Effect.Effect<number, Failure, "needed" | Scope.Scope>>()

// `idleTimeout` adds `TimedOut`, however it is given.
type Idle = Stream.Stream<number, Failure | Errors.TimedOut, "needed">
declare const facts: Policy.CallOptions
expectTypeOf(policy.stream(source, { idleTimeout: 5 })).toEqualTypeOf<Idle>()
expectTypeOf(policy.with({ idleTimeout: 5 }).stream(source)).toEqualTypeOf<Idle>()
expectTypeOf(policy.stream(source, facts)).toEqualTypeOf<Idle>()

policy.stream(source, {
  classify: (exit) => {
    expectTypeOf(exit).toEqualTypeOf<Exit.Exit<number, "own" | Errors.TimedOut>>()
    return undefined
  }
})

class Feed extends Policy.Service<Feed>()("Feed", [Breaker.make({ consecutiveFailures: 1, openFor: 1 })]) {}
expectTypeOf(Feed.stream(source)).toEqualTypeOf<Stream.Stream<number, Failure, "needed" | Feed>>()
expectTypeOf(Feed.stream(source, { idleTimeout: 5 })).toEqualTypeOf<
  Stream.Stream<number, Failure | Errors.TimedOut, "needed" | Feed>
>()
expectTypeOf(Feed.scoped(resource)).toEqualTypeOf<Effect.Effect<number, Failure, "needed" | Feed | Scope.Scope>>()
