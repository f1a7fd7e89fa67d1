import { Data, Deferred, Duration, Effect, Fiber, Logger, TestClock } from "effect"
import { Backoff, Retry, Store } from "effect-resilience"
import { reportCalls } from "../../src/store/census.js"
import { memoryBackend } from "../../src/store/memory.js"
import { probe, StoreFailure } from "../../src/store/operation.js"
import { makeStore } from "../../src/store/service.js"

export class Down extends Data.TaggedError("Down") {
  readonly transient = true
}
export const down = Effect.fail(new Down())

/** `"ok"`, or the tag of the error, with its reason if it is `Overloaded`. */
export const outcome = (effect) =>
  Effect.match(effect, {
    onSuccess: () => "ok",
    onFailure: ({ _tag, reason }) => (_tag === "Overloaded" ? reason : _tag)
  })

/** Starts a call whose work lasts until `end`. */
export const begin = (policy) =>
  Effect.gen(function* () {
    const [started, result] = yield* Effect.all([Deferred.make(), Deferred.make()])
    const fiber = yield* Effect.fork(outcome(policy(Effect.zipRight(Deferred.succeed(started, "running"), result))))
    return {
      fiber,
      /** `"running"`, or why it never ran. */
      entered: Effect.raceFirst(Deferred.await(started), Fiber.join(fiber)),
      isRunning: Deferred.isDone(started),
      end: (how = Effect.void) => Effect.zipRight(Deferred.complete(result, how), Fiber.join(fiber))
    }
  })

/** Like `begin`, for a call that must be admitted. */
export const hold = (policy) =>
  Effect.tap(begin(policy), ({ entered }) => Effect.filterOrDieMessage(entered, (how) => how === "running", "refused"))

/** How many retries a budget pays for, for one call that always fails. */
export const retriesOf = (budget, times = 100) =>
  Effect.gen(function* () {
    const retry = yield* Retry.make({ times, backoff: Backoff.fixed(0), budget: Effect.succeed(budget) })
    let attempts = 0
    yield* Effect.flip(retry(Effect.suspend(() => (attempts++, down))))
    return attempts - 1
  })

/**
 * The embedded store behind a switch, on `TestClock`. `mode` is `"up"`, `"down"`, `"frozen"`, `"mute"` (operations are
 * applied and never answered) or the milliseconds that an answer takes.
 */
export const withFaultyStore = (test) =>
  Effect.gen(function* () {
    let memory = memoryBackend()
    const clock = yield* Effect.clock
    const world = { mode: "up" as any, operations: 0, reports: 0, logs: [], empty: () => (memory = memoryBackend()) }
    const execute = (request) => {
      const { input, key, now, operation } = request
      const { mode } = world
      if (operation === reportCalls) world.reports++
      else if (operation !== probe) world.operations++
      if (mode === "down") return request.settle(new StoreFailure("it is down"))
      if (mode === "frozen") return
      const settle = (result) => {
        if (mode === "up") request.settle(result)
        else if (mode !== "mute")
          Effect.runFork(Effect.map(clock.sleep(Duration.millis(mode)), () => request.settle(result)))
      }
      memory.execute({ input, key, now, operation, settle } as any)
    }
    const logger = Logger.make(({ message }) => world.logs.push(String(message)))
    yield* Effect.gen(() => test(world)).pipe(
      Effect.provideServiceEffect(Store.Store, makeStore({ execute })),
      Effect.provide(Logger.replace(Logger.defaultLogger, logger))
    )
  }).pipe(Effect.scoped)

export const pass = (millis) => TestClock.adjust(millis)
