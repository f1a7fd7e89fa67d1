import { Effect } from "effect"
import { Policy } from "effect-resilience"
import { Chaos, Fake } from "effect-resilience/testing"
import { expectTypeOf } from "vitest"

declare const down: Effect.Effect<never, RangeError>
declare const answer: Effect.Effect<number>

const scripted = Fake.make([Fake.times(2, down), Fake.hang, answer])
expectTypeOf(Effect.flatMap(scripted, (fake) => fake.call)).toEqualTypeOf<Effect.Effect<number, RangeError>>()

const withInput = Fake.make([down, (id: string) => Effect.succeed(id.length)])
expectTypeOf(withInput).toEqualTypeOf<Effect.Effect<Fake.Fake<number, RangeError, never, string>>>()

expectTypeOf(Chaos.error({ rate: 1 })).toEqualTypeOf<Effect.Effect<Policy.Policy<Chaos.Injected>>>()
expectTypeOf(Chaos.error({ rate: 1, error: () => new RangeError() })).toEqualTypeOf<
  Effect.Effect<Policy.Policy<RangeError>>
>()

const inPolicy = Effect.flatMap(Policy.make([Chaos.error({ rate: 1 }), Chaos.hang({ rate: 1 })]), (policy) =>
  policy(answer)
)
expectTypeOf(inPolicy).toEqualTypeOf<Effect.Effect<number, Chaos.Injected>>()
