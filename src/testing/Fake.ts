/**
 * To test a policy one needs a dependency that misbehaves on cue. A fake plays a script, such as "fail twice, hang,
 * then succeed", and records when it was called.
 */
import * as Effect from "effect/Effect"
import { idle } from "../kernel/background.js"
import { checkOf } from "../kernel/options.js"
import { type Recording, scriptOf } from "./script.js"

type AnyEffect = Effect.Effect<unknown, unknown, unknown>

/** What one call does: any effect, or a function from the call's input to one. */
export type Step = AnyEffect | ((input: never) => AnyEffect)

type Flat<S> = S extends ReadonlyArray<infer Each> ? Each : S
type EffectOf<S> = S extends AnyEffect ? S : S extends (input: never) => infer Result ? Result : never
type Functions<S> = Exclude<S, AnyEffect>
type InputOf<S> = [Functions<S>] extends [never]
  ? unknown
  : [Functions<S>] extends [(input: infer Input) => unknown]
    ? Input
    : never

export interface Fake<A, E = never, R = never, Input = unknown> extends Recording<Input> {
  /** Plays the next step each time that it is run. It exists only if no step needs an input. */
  readonly call: undefined extends Input ? Effect.Effect<A, E, R> : never
  /** The same, with an input for the step and the record. */
  readonly callWith: (input: Input) => Effect.Effect<A, E, R>
}

/** A step that never ends, and sets no timer. */
export const hang: Effect.Effect<never> = idle

/** A step of either fake, so many times in a row. The count is a whole number from 0 to 100,000. */
export const times = <const S>(count: number, step: S): ReadonlyArray<S> =>
  Array.from({ length: checkOf("Fake.times").integer("count", count, { min: 0, max: 100_000 }) }, () => step)

/**
 * Each call plays the next step, and the last step repeats.
 *
 * @example
 * const bank = yield* Fake.make([Fake.times(2, Effect.fail(new BankDown())), Fake.hang, Effect.succeed(receipt)])
 * yield* Timeline.run(policy(bank.call))
 */
export const make = <const Steps extends ReadonlyArray<Step | ReadonlyArray<Step>>>(
  steps: Steps
): Effect.Effect<
  Fake<
    Effect.Effect.Success<EffectOf<Flat<Steps[number]>>>,
    Effect.Effect.Error<EffectOf<Flat<Steps[number]>>>,
    Effect.Effect.Context<EffectOf<Flat<Steps[number]>>>,
    InputOf<Flat<Steps[number]>>
  >
> =>
  Effect.sync(() => {
    const functions = (steps.flat() as ReadonlyArray<Step>).map((step) =>
      Effect.isEffect(step)
        ? () => step
        : typeof step === "function"
          ? step
          : checkOf("Fake.make").refuse("each step", step, "an Effect, or a function that returns one")
    )
    const { calls, count, play } = scriptOf("Fake.make", functions)
    return { call: play(undefined as never), callWith: play, calls, count } as never
  })
