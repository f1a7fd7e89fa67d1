import { describe, expect, it } from "@effect/vitest"
import { Cause, Context, Duration, Effect, Exit, Fiber, FiberRef, HashMap, Option, TestClock } from "effect"
import { Deadline, Policy, Timeout } from "effect-resilience"
import { defectOf, timed } from "../../support/timeline.js"

const remainingMillis = Effect.map(Deadline.remaining, (left) =>
  Option.getOrUndefined(Option.map(left, Duration.toMillis))
)

describe("Timeout", () => {
  it.effect("fails at its limit with an error that names the policy, the limit and its length", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Timeout.make("2 seconds")], { name: "bank" })
      const { at, error } = yield* timed(policy(Effect.never), "1 minute")
      expect(at).toBe(2000)
      expect(error).toMatchObject({ _tag: "TimedOut", policy: "bank", limit: "overall", duration: Duration.seconds(2) })
      expect(error.message).toBe("bank: the overall timeout of 2s ran out")
    })
  )

  it.effect("passes on a result or an error that comes in time", () =>
    Effect.gen(function* () {
      const timeout = yield* Timeout.make(100)
      expect(yield* timed(timeout(Effect.delay(Effect.succeed(1), 99)), 200)).toMatchObject({ at: 99, value: 1 })
      expect(yield* Effect.flip(timeout(Effect.fail("no")))).toBe("no")
    })
  )

  it.effect("runs the work's finalizers before a fallback starts", () =>
    Effect.gen(function* () {
      const log = []
      const timeout = yield* Timeout.make(100)
      const slowCleanup = Effect.delay(
        Effect.sync(() => log.push("finalizer")),
        50
      )
      const call = timeout(Effect.ensuring(Effect.never, slowCleanup)).pipe(
        Effect.catchTag("TimedOut", () => Effect.sync(() => log.push("fallback")))
      )
      expect((yield* timed(call, 200)).at).toBe(150)
      expect(log).toEqual(["finalizer", "fallback"])
    })
  )

  it.effect("keeps the defect of a finalizer that dies as the work is cut", () =>
    Effect.gen(function* () {
      const timeout = yield* Timeout.make(100)
      const { error, exit } = yield* timed(timeout(Effect.ensuring(Effect.never, Effect.die("leak"))), 100)
      expect(error._tag).toBe("TimedOut")
      expect([...Cause.defects(exit.cause)]).toEqual(["leak"])
    })
  )

  it.effect("waits for the work's finalizers when the caller interrupts it", () =>
    Effect.gen(function* () {
      let cleaned = false
      const timeout = yield* Timeout.make("1 hour")
      const cleanup = Effect.zipRight(
        Effect.yieldNow(),
        Effect.sync(() => (cleaned = true))
      )
      const fiber = yield* Effect.fork(timeout(Effect.ensuring(Effect.never, cleanup)))
      yield* TestClock.adjust(10)
      expect(Exit.isInterrupted(yield* Fiber.interrupt(fiber))).toBe(true)
      expect(cleaned).toBe(true)
    })
  )

  it.effect("lets an inner timeout shorten the deadline but never extend it", () =>
    Effect.gen(function* () {
      const [short, long] = yield* Effect.all([Timeout.make(100), Timeout.make(5000)])
      expect(yield* long(short(remainingMillis))).toBe(100)
      expect(yield* short(long(remainingMillis))).toBe(100)
      expect(yield* remainingMillis).toBeUndefined()
    })
  )

  it.effect("never starts work whose inherited deadline is spent", () =>
    Effect.gen(function* () {
      let started = false
      const [outer, inner] = yield* Effect.all([Timeout.make(100), Timeout.make(5000)])
      const late = Effect.delay(inner(Effect.sync(() => (started = true))), 200)
      const background = yield* outer(Effect.forkDaemon(late))
      const { error } = yield* timed(Fiber.join(background), 200)
      expect(error).toMatchObject({ _tag: "TimedOut", limit: "inherited" })
      expect(started).toBe(false)
    })
  )

  it.effect("gives the work its caller's context, span and annotations, and the caller the work's fiber refs", () =>
    Effect.gen(function* () {
      const Name = Context.GenericTag("Name")
      const ref = FiberRef.unsafeMake("before")
      const timeout = yield* Timeout.make(100)
      const work = Effect.all([Name, Effect.currentSpan, Effect.logAnnotations, FiberRef.set(ref, "after")])
      const [name, span, annotations] = yield* timeout(work).pipe(
        Effect.provideService(Name, "ada"),
        Effect.withSpan("request"),
        Effect.annotateLogs("user", 7)
      )
      expect([name, span.name, HashMap.unsafeGet(annotations, "user")]).toEqual(["ada", "request", 7])
      expect(yield* FiberRef.get(ref)).toBe("after")
    })
  )

  it.effect("still fires inside an uninterruptible region, such as a finalizer", () =>
    Effect.gen(function* () {
      const timeout = yield* Timeout.make(100)
      expect((yield* timed(Effect.uninterruptible(timeout(Effect.never)), 100)).error._tag).toBe("TimedOut")
    })
  )

  it.effect("nests 1,500 deep without overflowing the stack", () =>
    Effect.gen(function* () {
      const timeout = yield* Timeout.make("1 hour")
      const nest = (depth) => (depth === 0 ? Effect.succeed("bottom") : timeout(Effect.suspend(() => nest(depth - 1))))
      expect(yield* nest(1500)).toBe("bottom")
    })
  )

  it.live("fires on the live clock, and does not fire at once for a limit beyond the host's timers", () =>
    Effect.gen(function* () {
      const [short, long] = yield* Effect.all([Timeout.make(5), Timeout.make("100 days")])
      expect((yield* Effect.flip(short(Effect.never)))._tag).toBe("TimedOut")
      expect(yield* long(Effect.as(Effect.sleep(20), "done"))).toBe("done")
    })
  )

  it.effect.each([[-1], [NaN], ["5s"], ["-5 seconds"], [undefined]])("is a defect when built with %s", ([duration]) =>
    Effect.gen(function* () {
      const { message } = yield* defectOf(Timeout.make(duration))
      expect(message).toContain("Timeout.make: duration must be a duration")
      expect(message).toContain(String(duration))
    })
  )
})

describe("Deadline", () => {
  it.effect("counts down, and reaches forked fibers", () =>
    Effect.gen(function* () {
      const timeout = yield* Timeout.make(1000)
      const work = Effect.flatMap(Effect.fork(Effect.delay(remainingMillis, 300)), Fiber.join)
      expect((yield* timed(timeout(work), 300)).value).toBe(700)
    })
  )

  it.effect("reserve leaves the caller time for a fallback", () =>
    Effect.gen(function* () {
      const [outer, inner] = yield* Effect.all([Timeout.make(1000), Timeout.make(5000)])
      const work = inner(Effect.never).pipe(
        Deadline.reserve(0.1),
        Effect.catchTag("TimedOut", () => remainingMillis)
      )
      expect(yield* timed(outer(work), 1000)).toMatchObject({ at: 900, value: 100 })
    })
  )

  it.effect("reserve changes nothing without a deadline, and refuses a share outside 0 to 1", () =>
    Effect.gen(function* () {
      expect(yield* Deadline.reserve(remainingMillis, 0.5)).toBeUndefined()
      expect((yield* defectOf(Deadline.reserve(Effect.void, 1))).message).toContain("at least 0 and below 1")
    })
  )

  it.effect("clear lets background work outlive the request", () =>
    Effect.gen(function* () {
      const [request, job] = yield* Effect.all([Timeout.make(100), Timeout.make(5000)])
      const background = yield* request(
        job(Effect.delay(remainingMillis, 1000)).pipe(Deadline.clear, Effect.forkDaemon)
      )
      expect((yield* timed(Fiber.join(background), 1000)).value).toBe(4000)
    })
  )

  it.effect.each([
    ["a call that succeeds", (timeout, start) => timeout(start)],
    ["a call that fails", (timeout, start) => timeout(Effect.andThen(start, Effect.fail("no")))],
    ["a call that is cut", (timeout, start) => timeout(Effect.andThen(start, Effect.never))],
    ["Deadline.set", (_, start) => Deadline.set(start, 2000)]
  ])("does not bind a daemon for good, if it was started in %s", ([, request]) =>
    Effect.gen(function* () {
      const [timeout, job] = yield* Effect.all([Timeout.make(2000), Timeout.make(5000)])
      const failedAt = []
      const polling = Effect.gen(function* () {
        for (let at = 750; at <= 7500; at += 750) {
          yield* Effect.sleep(750)
          if (Exit.isFailure(yield* Effect.exit(job(Effect.void)))) failedAt.push(at)
        }
        return yield* job(remainingMillis)
      })
      let daemon
      const start = Effect.map(Effect.forkDaemon(Effect.interruptible(polling)), (fiber) => (daemon = fiber))
      const whole = Effect.andThen(Effect.exit(request(timeout, start)), () => Fiber.join(daemon))
      expect((yield* timed(whole, 7500)).value).toBe(5000)
      expect(failedAt).toEqual([2250, 3000, 3750])
    })
  )

  it.effect.each([
    ["a call's", (fork) => Effect.flatMap(Timeout.make(100), (timeout) => timeout(fork))],
    ["a set", (fork) => Deadline.set(fork, 100)]
  ])("of an enclosing call takes over once %s shorter one is long past", ([, start]) =>
    Effect.gen(function* () {
      const work = Effect.flatMap(start(Effect.forkDaemon(Effect.delay(remainingMillis, 2000))), Fiber.join)
      expect((yield* timed((yield* Timeout.make(5000))(work), 2000)).value).toBe(3000)
    })
  )

  it.effect("binds the effect that it was set for, however long that runs on", () =>
    Effect.gen(function* () {
      const late = Deadline.set(Effect.delay((yield* Timeout.make(5000))(Effect.void), 60_000), 100)
      expect((yield* timed(late, 60_000)).error).toMatchObject({ _tag: "TimedOut", limit: "inherited" })
    })
  )
})
