/**
 * A scripted dependency and its callers, for short timelines on simulated time.
 */
import { Clock, Effect, Fiber, Logger, LogLevel, type Scope } from "effect"
import type { Policy } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { nanosOf } from "../../../src/compat/clock.js"

export const down = Effect.fail({ _tag: "Down", transient: true })
export const answer = Effect.sleep(50)

/** Runs a program under each of three seeds, and yields its last result. */
export const simulate = async <A, E>(program: () => Generator<any, A, any>): Promise<A> => {
  const scoped = Effect.scoped(Effect.gen(program) as Effect.Effect<A, E, Scope.Scope>)
  const runs = Effect.forEach([3, 2, 1], (seed) => Simulation.run(scoped, { seed }))
  return (await Effect.runPromise(Logger.withMinimumLogLevel(runs, LogLevel.None)))[2]!
}

/** Like a real clock, this one never shows the same time twice. */
export const withMovingClock = <A, E, R>(program: Effect.Effect<A, E, R>) =>
  Effect.clockWith((clock) => {
    let readings = 0n
    const read = () => nanosOf(clock) + 10n * ++readings
    const onEitherMajor = { unsafeCurrentTimeNanos: read, currentTimeNanosUnsafe: read }
    return Effect.withClock(program, Object.assign(Object.create(clock), onEitherMajor))
  })

/** `sent` has the time of each attempt. */
export const dependency = (behave: (now: number, attempt: number) => Effect.Effect<unknown, unknown>) => {
  const sent: Array<number> = []
  return { sent, work: Effect.flatMap(Clock.currentTimeMillis, (now) => behave(now, sent.push(now))) }
}

/** Yields when the call began, how long it took, and `"ok"` or its error's tag. */
export const outcomeOf = (call: Effect.Effect<unknown, unknown>) =>
  Effect.gen(function* () {
    const at = yield* Clock.currentTimeMillis
    const result = yield* Effect.match(call, { onSuccess: () => "ok", onFailure: (error: any) => error._tag as string })
    return { at, result, took: (yield* Clock.currentTimeMillis) - at }
  })

/** Starts a call every `gap` milliseconds, and waits for them all. */
export const callEvery = (gap: number, count: number, call: (index: number) => Effect.Effect<unknown, unknown>) =>
  Effect.gen(function* () {
    const fibers = []
    for (let index = 0; index < count; index++) {
      fibers.push(yield* Effect.fork(outcomeOf(call(index))))
      yield* Effect.sleep(gap)
    }
    return yield* Effect.forEach(fibers, Fiber.join)
  })

export const resultsOf = (outcomes: ReadonlyArray<{ readonly result: string }>) => outcomes.map(({ result }) => result)

export const shareOk = (outcomes: ReadonlyArray<{ readonly result: string }>) =>
  outcomes.filter(({ result }) => result === "ok").length / outcomes.length

export const stateOf = (policy: Policy.Policy<unknown>, name: string) =>
  Effect.map(policy.snapshot, ({ stages }) => stages.find(({ stage }) => stage === name)?.state)
