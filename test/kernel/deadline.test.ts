import { HttpClient, HttpClientResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, Fiber, Option, Random, Stream, TestClock } from "effect"
import { Deadline, Policy, Priority, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { liftDeadline, readContext } from "../../src/kernel/context.js"
import { millisLeft } from "../../src/kernel/deadline.js"
import { defectOf, timed } from "../support/timeline.js"

const left = Effect.map(Deadline.remaining, Option.match({ onNone: () => "none", onSome: Duration.toMillis }))
const within = (millis, effect) => Effect.flatMap(Timeout.make(millis), (timeout) => timeout(effect))

describe("Deadline.set", () => {
  it.effect("gives a deadline to an effect and its forks, and to nothing after it", () =>
    Effect.gen(function* () {
      const later = Effect.flatMap(Effect.fork(Effect.delay(left, 30)), Fiber.join)
      const { value } = yield* timed(Effect.all([left.pipe(Deadline.set(100)), Deadline.set(later, 100), left]), 30)
      expect(value).toEqual([100, 70, "none"])
    })
  )

  it.effect("shortens a deadline and never lengthens one", () =>
    Effect.gen(function* () {
      const inside = Effect.forEach([40, 500, Infinity], (millis) => Deadline.set(left, millis))
      expect(yield* within(100, inside)).toEqual([40, 100, 100])
      expect(yield* inside).toEqual([40, 500, "none"])
    })
  )

  it.effect("is enforced by a Timeout inside it, and cuts nothing by itself", () =>
    Effect.gen(function* () {
      expect(yield* timed(Deadline.set(within(500, Effect.never), 100), 500)).toMatchObject({
        at: 100,
        error: { _tag: "TimedOut", limit: "inherited", duration: Duration.millis(100) }
      })
      expect(yield* timed(Deadline.set(Effect.delay(left, 300), 100), 500)).toMatchObject({ at: 300, value: 0 })
    })
  )

  it.effect("keeps the priority", () =>
    Effect.gen(function* () {
      expect(yield* Priority.withLevel(Deadline.set(Priority.current, 100), "low")).toBe("low")
    })
  )

  it.effect.each([-1, NaN, "soon"])("names a duration of %s as wrong", (duration) =>
    Effect.gen(function* () {
      expect((yield* defectOf(Deadline.set(Effect.void, duration))).message).toContain("Deadline.set: duration must be")
    })
  )

  it.effect("still holds for a stream's later elements, when the policy's own timeout no longer does", () =>
    Effect.gen(function* () {
      const stream = (yield* Timeout.make(100)).stream(Stream.take(Stream.repeatEffect(left), 2))
      expect([...(yield* Deadline.set(Stream.runCollect(stream), 500))]).toEqual([100, 500])
    })
  )
})

describe("a deadline that is spent", () => {
  it.effect("lets a transport's call reach no stage", () =>
    Effect.gen(function* () {
      const policy = Policy.stage({ name: "own", cooperative: true, run: () => Effect.succeed("reached") })
      const call = policy.run(Effect.void, { transport: { enforceDeadline: true } })
      expect(yield* Effect.flip(Deadline.set(call, 0))).toMatchObject({ _tag: "TimedOut", limit: "inherited" })
    })
  )

  it.effect("in a stage that cannot be cut keeps the work from starting", () =>
    Effect.gen(function* () {
      const slow = Policy.stage({ name: "slow", cooperative: true, run: (next, call) => Effect.delay(next(call), 200) })
      const policy = yield* Policy.make([Timeout.make(100), Effect.succeed(slow)])
      expect(yield* timed(policy(Effect.succeed("ran")), 200)).toMatchObject({ error: { _tag: "TimedOut" } })
    })
  )
})

describe("once a server's answer has begun to stream", () => {
  const lift = readContext(({ call }) => liftDeadline(call))

  it.effect("its own timeout and its caller's deadline bind nothing", () =>
    Effect.gen(function* () {
      const handler = Effect.zipRight(Effect.delay(lift, 10), Effect.delay(left, 1000))
      expect(yield* timed(within(100, handler), 2000)).toMatchObject({ at: 1010, value: "none" })
      expect(yield* timed(Deadline.set(within(100, handler), 50), 2000)).toMatchObject({ at: 1010, value: "none" })
    })
  )

  it.effect("the timeout of an enclosing call still does", () =>
    Effect.gen(function* () {
      const handler = Effect.zipRight(lift, Effect.sleep(1000))
      expect(yield* timed(within(200, within(100, handler)), 1000)).toMatchObject({
        at: 200,
        error: { _tag: "TimedOut" }
      })
    })
  )

  it.effect("a call that it had under way is cut by its own longer timeout", () =>
    Effect.gen(function* () {
      const handler = Effect.zipRight(Effect.delay(lift, 10), within(5000, Effect.never), { concurrent: true })
      expect(yield* timed(within(100, handler), 6000)).toMatchObject({ at: 5000, error: { limit: "overall" } })
    })
  )

  it.effect("a body that it passes on is cut by the client's own longer timeout", () =>
    Effect.gen(function* () {
      const stalled = HttpClient.make((request) =>
        Effect.succeed(HttpClientResponse.fromWeb(request, new Response(new ReadableStream())))
      )
      const client = HttpClientPolicy.wrap(stalled, yield* Policy.make([Timeout.make(5000)], { name: "client" }))
      const response = yield* within(100, Effect.zipLeft(client.get("http://service.invalid"), lift))
      expect(yield* timed(response.text, 6000)).toMatchObject({
        at: 5000,
        error: { cause: { _tag: "TimedOut", policy: "client", limit: "overall", duration: Duration.millis(5000) } }
      })
    })
  )
})

describe("the time left", () => {
  it.effect("does not grow when the clock is set back", () =>
    Effect.gen(function* () {
      yield* TestClock.setTime(60_000)
      const setBack = Effect.all([TestClock.setTime(0), left, TestClock.adjust(30), left])
      const [, first, , second] = yield* Deadline.set(setBack, 100)
      expect([first, second]).toEqual([100, 70])
    })
  )

  it.effect("is the same, days later, in a fiber that has other default services", () =>
    Effect.gen(function* () {
      const later = Effect.zipRight(TestClock.adjust("3 days"), Effect.withRandom(left, Random.make(1)))
      expect(yield* Deadline.set(later, "4 days")).toBe(86_400_000)
    })
  )

  it("has no error of rounding, and is none once the timer has fired", () => {
    const deadline = { at: 0.1 + 0.2, owner: {}, expired: false }
    expect(millisLeft(deadline, 0)).toBe(0.3)
    expect(millisLeft({ ...deadline, expired: true }, 0.299999)).toBe(0)
  })
})
