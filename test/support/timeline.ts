import { Cause, Clock, Effect, Exit, Fiber, Option, TestClock } from "effect"

/** Runs an effect while `TestClock` moves on by `span`, and says how it ended and how long after its start. */
export const timed = (effect, span) =>
  Effect.gen(function* () {
    const start = yield* Clock.currentTimeMillis
    const fiber = yield* Effect.fork(Effect.zip(Effect.exit(effect), Clock.currentTimeMillis))
    yield* TestClock.adjust(span)
    const [exit, end] = yield* Fiber.join(fiber)
    return {
      at: end - start,
      exit,
      value: Exit.isSuccess(exit) ? exit.value : undefined,
      error: Exit.isFailure(exit) ? Option.getOrUndefined(Cause.failureOption(exit.cause)) : undefined
    }
  })

/** The defect that an effect dies with. It fails the test if there is none. */
export const defectOf = (effect) =>
  effect.pipe(
    Effect.sandbox,
    Effect.flip,
    Effect.flatMap((cause) => Cause.dieOption(cause))
  )
