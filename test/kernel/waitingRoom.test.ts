import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Fiber, TestClock } from "effect"
import { Deadline, LoadShed, Policy, Priority, Timeout } from "effect-resilience"
import { makeReporter } from "../../src/kernel/reporter.js"
import { ticketOf, WaitingRoom } from "../../src/kernel/waitingRoom.js"
import { Gate } from "../../src/lib/gate.js"
import { FIRST_COME } from "../../src/lib/waitQueue.js"
import { Permits } from "../../src/stages/concurrency/permits.js"

const start = (effect) =>
  effect.pipe(
    Effect.catchAll((error) => Effect.succeed(error.reason ?? error._tag)),
    Effect.fork,
    Effect.zipLeft(Effect.yieldNow())
  )

/** A stage whose calls all queue, for the test to admit. */
const holding = (rules) =>
  Effect.gen(function* () {
    const room = new WaitingRoom(yield* makeReporter("hold"))
    let passes = 0
    const rule = { opensAt: () => (passes > 0 ? 0 : Infinity), admitted: () => passes-- }
    const gate = new Gate([rule], { ...FIRST_COME, ...rules })
    const hold = Policy.stage({
      name: "hold",
      cooperative: true,
      run: (next, call) => Effect.flatMap(room.enter(call, gate, ticketOf(call, call.now())), () => next(call))
    })
    const admitOne = () => {
      passes++
      gate.drain(0)
    }
    return { hold, gate, room, admitOne }
  })

describe("a call that would queue", () => {
  it.effect("is refused as full when no wait is allowed", () =>
    Effect.gen(function* () {
      const { hold } = yield* holding({ maxWaitMillis: 0 })
      const call = yield* start(hold(Effect.void))
      yield* TestClock.adjust(0)
      expect(yield* Fiber.join(call)).toBe("full")
    })
  )

  it.effect("does not start when it is admitted past its caller's deadline", () =>
    Effect.gen(function* () {
      const { hold, admitOne } = yield* holding({})
      const call = yield* start(Deadline.set(hold(Effect.succeed("ran")), 100))
      yield* TestClock.adjust(100)
      admitOne()
      expect(yield* Fiber.join(call)).toBe("deadline")
    })
  )

  it.live("leaves no timer behind when it is admitted", () =>
    Effect.gen(function* () {
      const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length
      const { hold, admitOne } = yield* holding({ maxWaitMillis: 20_000 })
      const call = yield* start(hold(Effect.sync(timers)))
      const whileQueued = timers()
      admitOne()
      expect(yield* Fiber.join(call)).toBe(whileQueued - 1)
    })
  )
})

it.effect("a parked call leaves by admission, displacement, maxWait, its deadline or interruption", () =>
  Effect.gen(function* () {
    const { hold, gate, room, admitOne } = yield* holding({ places: 4, maxWaitMillis: 500 })
    const behind = (stage) =>
      Effect.flatMap(Policy.make([stage, Effect.succeed(hold)]), (policy) => policy(Effect.void))
    const call = hold(Clock.currentTimeMillis)
    const leaver = yield* start(call)
    const calls = yield* Effect.forEach(
      [behind(Timeout.make(100)), behind(LoadShed.make()), call, call, call.pipe(Priority.withLevel("high")), call],
      start
    )
    yield* Fiber.interrupt(leaver)
    expect([room.size, gate.queued]).toEqual([3, 3])
    yield* TestClock.adjust(200)
    admitOne()
    yield* Fiber.await(calls[4])
    yield* TestClock.adjust(300)
    expect(yield* Fiber.joinAll(calls)).toEqual(["TimedOut", "full", "max-wait", "displaced", 200, "full"])
    expect([room.size, gate.queued]).toEqual([0, 0])
  })
)

it.effect.each([
  [true, 100],
  [false, 600]
])("a quiet key's wait behind 40 calls of another, by fair: %j", ([fair, startsAt]) =>
  Effect.gen(function* () {
    const source = { ...FIRST_COME, limit: 8, maxPermits: 8, fair }
    const settings = { perKey: false, maxKeys: 1, limitOf: () => source }
    const admission = new Permits(yield* makeReporter("concurrency"), settings)
    const limit = Policy.stage({ name: "limit", cooperative: true, run: (next, call) => admission.run(next, call) })
    yield* Effect.replicateEffect(start(limit.run(Effect.sleep(100), { key: "noisy" })), 48)
    const quiet = yield* start(limit.run(Clock.currentTimeMillis, { key: "quiet" }))
    yield* TestClock.adjust(1000)
    expect(yield* Fiber.join(quiet)).toBe(startsAt)
  })
)
