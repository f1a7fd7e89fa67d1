import { describe, expect, it } from "@effect/vitest"
import { Clock, Context, Duration, Effect, Exit, Fiber, Logger, Option, Random, Scope, TestClock } from "effect"
import { Deadline, LoadShed, Policy, Priority, RequestBuffer, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { defectOf } from "../../support/timeline.js"

const simulate = (name, body, seed = 1) =>
  it.effect(name, () =>
    Simulation.run(Effect.scoped(Effect.gen(body)), { seed }).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))
  )

/** A buffer whose requests take 10 ms, with a log of what its service saw. */
const logged = (options = {}, answer = Effect.succeed) =>
  Effect.gen(function* () {
    const log = []
    const note = (text) => Effect.sync(() => log.push(text))
    const buffer = yield* RequestBuffer.make({
      acquire: Effect.acquireRelease(Effect.succeed(note), () => note("released")),
      handle: (request, service) =>
        service(request).pipe(
          Effect.zipRight(Effect.delay(answer(request), 10)),
          Effect.onInterrupt(() => note(`stopped ${request}`))
        ),
      ...options
    })
    const send = (...requests) =>
      Effect.zipLeft(
        Effect.forEach(requests, (request) => Effect.fork(buffer.call(request))),
        Effect.sleep(1)
      )
    return { buffer, log, send }
  })
const errorsOf = (fibers) => Effect.forEach(fibers, (fiber) => Effect.flip(Fiber.join(fiber)))

describe("RequestBuffer", () => {
  for (const [byPriority, capacity, order] of [
    [false, 9, "a1 a2 a3 a4 b1 urgent"],
    [true, 9, "a1 urgent a2 b1 a3 a4"],
    [true, 1, "a1 a2 urgent a3 b1 a4"]
  ]) {
    simulate(`with byPriority: ${byPriority} and ${capacity} places, serves ${order}`, function* () {
      const { buffer, log } = yield* logged({ byPriority, capacity })
      const policy = yield* Policy.make([])
      for (const request of ["a1", "a2", "a3", "a4", "b1", "urgent"]) {
        const call = policy.run(buffer.call(request), { key: request[0] })
        yield* Effect.fork(Priority.withLevel(call, request === "urgent" ? "high" : "normal"))
        yield* Effect.sleep(1)
      }
      yield* Effect.sleep(100)
      expect(log.join(" ")).toBe(order)
    })
  }

  it.scoped("serves one request at a time, in order, and gives each caller its own answer", () =>
    Effect.gen(function* () {
      const handle = (id) => Effect.delay(Effect.zip(Effect.succeed(id), Clock.currentTimeMillis), 10)
      const buffer = yield* RequestBuffer.make({ handle, capacity: 1 })
      const all = yield* Effect.fork(Effect.forEach([1, 2, 3, 4], buffer.call, { concurrency: "unbounded" }))
      yield* TestClock.adjust(40)
      expect(yield* Fiber.join(all)).toEqual([1, 2, 3, 4].map((id) => [id, 10 * id]))
    })
  )

  simulate("holds a producer to the worker's pace once the queue is full", function* () {
    const { buffer } = yield* logged({ capacity: 2 })
    const sent = yield* Effect.forEach([1, 2, 3, 4, 5], (id) => Effect.zip(buffer.submit(id), Clock.currentTimeMillis))
    expect(sent.map(([, at]) => at)).toEqual([0, 0, 0, 10, 20])
    expect(yield* Effect.all(sent.map(([answer]) => answer))).toEqual([1, 2, 3, 4, 5])
  })

  simulate("gives an error to its caller alone", function* () {
    const { buffer } = yield* logged({}, (id) => (id === 1 ? Effect.fail("bad page") : Effect.succeed(id)))
    expect(yield* Effect.flip(buffer.call(1))).toBe("bad page")
    expect(yield* buffer.call(2)).toBe(2)
  })

  simulate("gives served, queued, blocked and later callers the cause of the worker's death", function* () {
    const cause = new Error("port unplugged")
    const { buffer, log, send } = yield* logged({ capacity: 1, name: "printer" }, () => Effect.die(cause))
    const fibers = yield* send(1, 2, 3)
    expect(yield* buffer.snapshot).toEqual({ status: "busy", queued: 1, blocked: 1 })
    const errors = [...(yield* errorsOf(fibers)), yield* Effect.flip(buffer.call(4)), yield* buffer.closed]
    for (const error of errors) {
      expect(error.cause).toBe(cause)
      expect(error.message).toBe("printer: the buffer's worker has stopped: Error: port unplugged")
    }
    yield* Effect.sleep(1)
    expect(log).toEqual([1, "released"])
    expect(yield* buffer.snapshot).toEqual({ status: "closed", queued: 0, blocked: 0 })
  })

  simulate("closes with the cause when the service cannot be opened", function* () {
    const { send } = yield* logged({ acquire: Effect.delay(Effect.fail("no port"), 5) })
    expect(yield* errorsOf(yield* send(1))).toMatchObject([{ _tag: "BufferClosed", cause: "no port" }])
  })

  simulate("stops the request under way before it releases the service, when its scope closes", function* () {
    const scope = yield* Scope.make()
    const { log, send } = yield* Scope.extend(logged(), scope)
    const fibers = yield* send(1, 2)
    yield* Scope.close(scope, Exit.void)
    expect(log).toEqual([1, "stopped 1", "released"])
    expect((yield* errorsOf(fibers)).map(({ _tag }) => _tag)).toEqual(["BufferClosed", "BufferClosed"])
  })

  simulate("refuses calls after a scope that closed at once", function* () {
    const { buffer } = yield* Effect.scoped(logged())
    expect((yield* Effect.flip(buffer.call(1))).message).toContain("its scope was closed")
  })

  simulate("never runs the request of a caller that left, and gives its place to the next", function* () {
    const { buffer, log, send } = yield* logged({ capacity: 1 })
    const [first, second, third, fourth] = yield* send(1, 2, 3, 4)
    yield* Fiber.interruptAll([second, third])
    expect(yield* buffer.snapshot).toMatchObject({ queued: 1, blocked: 0 })
    yield* Fiber.interrupt(first)
    expect(yield* Fiber.join(fourth)).toBe(4)
    expect(log).toEqual([1, "stopped 1", 4])
  })

  simulate("lets a timeout take a call out of the queue", function* () {
    const { buffer, log, send } = yield* logged()
    yield* send(1)
    expect((yield* Effect.flip((yield* Timeout.make(5))(buffer.call(2))))._tag).toBe("TimedOut")
    yield* Effect.sleep(100)
    expect(log).toEqual([1])
  })

  simulate("does not run a request whose deadline passed in the queue", function* () {
    const { buffer, log, send } = yield* logged()
    yield* send(1)
    const answer = yield* (yield* Timeout.make(5))(buffer.submit(2))
    expect(yield* Effect.flip(answer)).toMatchObject({ _tag: "Overloaded", reason: "deadline" })
    expect(log).toEqual([1])
  })

  simulate("refuses instead of blocking inside LoadShed", function* () {
    const { buffer, send } = yield* logged({ capacity: 1 })
    const shed = yield* LoadShed.make()
    const fibers = yield* send(1, 2)
    expect(yield* Effect.flip(shed(buffer.call(3)))).toMatchObject({ _tag: "Overloaded", reason: "full" })
    yield* Fiber.join(fibers[0])
    yield* Effect.sleep(1)
    expect(yield* shed(buffer.call(4))).toBe(4)
  })

  simulate("serves a request with its caller's services and deadline", function* () {
    const User = Context.GenericTag("User")
    const buffer = yield* RequestBuffer.make({ handle: () => Effect.zip(User, Deadline.remaining) })
    const call = (yield* Timeout.make(100))(buffer.call(1)).pipe(Effect.provideService(User, "ada"))
    expect(yield* call).toEqual(["ada", Option.some(Duration.millis(100))])
  })

  for (const seed of [1, 2, 3]) {
    simulate(
      `never overlaps or reorders requests, however callers come and go (seed ${seed})`,
      function* () {
        const order = []
        let running = 0
        const handle = (id) =>
          Effect.acquireUseRelease(
            Effect.sync(() => order.push(running++ === 0 ? id : NaN)),
            () => Effect.flatMap(Random.nextIntBetween(0, 6), Effect.sleep),
            () =>
              Effect.delay(
                Effect.sync(() => running--),
                1
              )
          )
        const buffer = yield* RequestBuffer.make({ handle, capacity: 3 })
        for (let id = 0; id < 300; id++) {
          yield* Effect.fork(Effect.timeoutOption(buffer.call(id), yield* Random.nextIntBetween(0, 20)))
          yield* Effect.sleep(yield* Random.nextIntBetween(1, 3))
          expect((yield* buffer.snapshot).queued).toBeLessThanOrEqual(3)
        }
        yield* Effect.sleep(100)
        expect(order.length).toBeGreaterThan(50)
        expect(order.every((id, index) => id > (order[index - 1] ?? -1))).toBe(true)
        expect(yield* buffer.snapshot).toEqual({ status: "idle", queued: 0, blocked: 0 })
      },
      seed
    )
  }

  it.scoped("refuses a bad option by name", () =>
    Effect.gen(function* () {
      for (const bad of [{ capacity: 0 }, { capacity: Infinity }, { handle: 1 }, { acquire: () => 1 }]) {
        const defect = yield* defectOf(RequestBuffer.make({ handle: Effect.succeed, ...bad }))
        expect(defect.message).toContain(`RequestBuffer.make: ${Object.keys(bad)[0]} must be`)
      }
    })
  )
})
