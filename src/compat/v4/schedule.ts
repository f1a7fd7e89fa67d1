import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Pull from "effect/Pull"
import * as Schedule from "effect/Schedule"
import type { Schedule as Infallible } from "./effect/Schedule.js"

export interface Step {
  readonly delayMillis: number | undefined
  readonly state: unknown
}

/** A schedule keeps its own state, and cannot go back, so a step is remembered in case it is asked for again. */
interface State<In, R> {
  readonly advance: Effect.Success<ReturnType<typeof Schedule.toStep<unknown, In, never, R>>>
  next?: Step
}

export const stepSchedule = <In, R>(
  schedule: Infallible<unknown, In, R>,
  input: In,
  from: unknown
): Effect.Effect<Step, never, R> =>
  Effect.gen(function* () {
    const state: State<In, R> = (from as State<In, R> | undefined) ?? { advance: yield* Schedule.toStep(schedule) }
    const { advance } = state
    return (state.next ??= yield* Pull.matchEffect(advance(yield* Clock.currentTimeMillis, input), {
      onSuccess: ([, delay]) =>
        Effect.succeed({ delayMillis: Math.max(0, Duration.toMillis(delay)), state: { advance } }),
      onDone: () => Effect.succeed({ delayMillis: undefined, state }),
      onFailure: (cause) => Effect.die(Cause.squash(cause))
    }))
  })

export const unfoldDelays = <S extends { readonly waitMillis: number }>(
  initial: S,
  next: (state: S) => Effect.Effect<S>
): Infallible<Duration.Duration> =>
  Schedule.fromStep(
    Effect.sync(() => {
      let state = initial
      return () =>
        Effect.map(next(state), (after): [Duration.Duration, Duration.Duration] => {
          state = after
          return [Duration.millis(after.waitMillis), Duration.millis(after.waitMillis)]
        })
    })
  )

export const reviseDelays = <Out, In, R, R2>(
  schedule: Infallible<Out, In, R>,
  revise: (delayMillis: number, input: In, wallMillis: number) => Effect.Effect<number | undefined, never, R2>
): Infallible<Out, In, R | R2> =>
  Schedule.fromStep<In, Out, R | R2, never, never, R>(
    Effect.map(
      Schedule.toStep(schedule),
      (advance) => (now: number, input: In) =>
        Effect.flatMap(advance(now, input), ([out, delay]) =>
          Effect.flatMap(revise(Duration.toMillis(delay), input, now), (revised) =>
            revised === undefined
              ? Cause.done(out)
              : Effect.succeed<[Out, Duration.Duration]>([out, Duration.millis(revised)])
          )
        )
    )
  )
