import { describe, expect, it } from "@effect/vitest"
import { Cache, Cause, Effect, Exit, Logger, TestClock } from "effect"
import { Backoff, Breaker, Deadline, Errors, Hedge, Policy, Retry, Timeout } from "effect-resilience"
import { timed } from "../support/timeline.js"

const stageOf = (run) => Effect.sync(() => Policy.stage({ name: "own", run }))
const retrying = () => Retry.make({ times: 2, backoff: Backoff.fixed(0), budget: false })

describe("an attempt whose work never started", () => {
  const endings = [
    ["a plain error", () => Effect.fail(new Error("not now"))],
    ["a string", () => Effect.fail("not now")],
    ["an answer", () => Effect.fail({ transient: false })],
    ["a refusal made by hand", () => Effect.fail(new Errors.Overloaded({ policy: "own", reason: "full" }))],
    ["call.refuse", (_, call) => call.refuse(Object.freeze({ transient: true }))]
  ]

  it.effect.each([...endings, ["a cached value", () => Effect.succeed(1)]])("moves no breaker with %s", ([, run]) =>
    Effect.gen(function* () {
      const breaker = yield* Breaker.make({ consecutiveFailures: 1, openFor: 100 })
      const call = Effect.exit((yield* Policy.make([Effect.succeed(breaker), stageOf(run)]))(Effect.void))
      yield* call
      expect(yield* breaker.state).toBe("closed")
      yield* Effect.exit(breaker(Effect.fail("down")))
      yield* TestClock.adjust(100)
      yield* call
      expect(yield* breaker.state).toBe("half-open")
    })
  )

  it.effect.each(endings)("is neither counted nor retried by an enclosing policy with %s", ([, run]) =>
    Effect.gen(function* () {
      const breaker = yield* Breaker.make({ consecutiveFailures: 1 })
      const outer = yield* Policy.make([retrying(), Effect.succeed(breaker)])
      const inner = yield* stageOf(run)
      let attempts = 0
      yield* Effect.exit(outer(Effect.suspend(() => (attempts++, inner(Effect.void)))))
      expect([attempts, yield* breaker.state]).toEqual([1, "closed"])
    })
  )

  it.effect("says nothing though an earlier attempt of the call did start", () =>
    Effect.gen(function* () {
      const breaker = yield* Breaker.make({ consecutiveFailures: 1 })
      const firstOnly = stageOf((next, call) => (call.attempt === 1 ? next(call) : Effect.fail("not now")))
      const policy = yield* Policy.make([Effect.succeed(breaker), retrying(), firstOnly])
      expect(yield* Effect.flip(policy(Effect.fail({ transient: true })))).toBe("not now")
      expect(yield* breaker.state).toBe("closed")
    })
  )

  it.effect("is still retried when the stage failed in passing, and did not refuse", () =>
    Effect.gen(function* () {
      const token = stageOf((next, call) => (call.attempt < 3 ? Effect.fail({ transient: true }) : next(call)))
      const policy = yield* Policy.make([retrying(), Breaker.make({ consecutiveFailures: 1 }), token])
      expect(yield* policy(Retry.attempt)).toBe(3)
    })
  )

  it.effect("wins a hedged race when a stage answers it", () =>
    Effect.gen(function* () {
      const cache = stageOf((next, call) => (call.attempt === 2 ? Effect.succeed("cached") : next(call)))
      const policy = yield* Policy.make([Hedge.make({ after: 100 }), cache])
      expect(yield* timed(policy(Effect.never), 100)).toMatchObject({ at: 100, value: "cached" })
    })
  )
})

describe("callers who leave", () => {
  const stateAfter = (latencies, patience) =>
    Effect.gen(function* () {
      const breaker = yield* Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })
      for (const millis of latencies)
        yield* millis === 0 ? breaker(Effect.void) : timed(breaker(Effect.sleep(millis)), millis)
      yield* timed(Effect.timeout(breaker(Effect.never), patience), patience)
      return yield* breaker.state
    })
  const quick = (count) => Array(count).fill(0)

  it.effect("open no breaker by cancelling calls that are slow but normal", () =>
    Effect.gen(function* () {
      const mixed = [3000, ...quick(50), 3000, ...quick(50)]
      expect(yield* stateAfter(mixed, 5900)).toBe("closed")
      expect(yield* stateAfter(mixed, 6100)).toBe("open")
    })
  )

  it.effect("still show a hang when the slow success was a rare or an old one", () =>
    Effect.gen(function* () {
      expect(yield* stateAfter([3000, ...quick(300)], 600)).toBe("open")
      expect(yield* stateAfter([...Array(8).fill(3000), ...quick(1000)], 600)).toBe("open")
    })
  )

  it.effect("do not leave their deadline in a cache whose look-up clears it", () =>
    Effect.gen(function* () {
      const policy = yield* Timeout.make(5000)
      const lookup = () => Deadline.clear(policy(Effect.as(Effect.sleep(400), "rate")))
      const cache = yield* Cache.make({ capacity: 1, timeToLive: "1 minute", lookup })
      yield* timed((yield* Timeout.make(200))(Deadline.reserve(cache.get("EUR"), 0.3)), 200)
      expect((yield* timed(cache.get("EUR"), 400)).value).toBe("rate")
    })
  )
})

describe("pushback", () => {
  const pushback = (retryAfter) => Effect.fail({ transient: true, retryAfter })

  it.effect("holds back the next hedge", () =>
    Effect.gen(function* () {
      const hedge = yield* Hedge.make({ after: 100, times: 2, budget: false })
      const work = Effect.flatMap(Retry.attempt, (n) => [Effect.never, pushback(1000), Effect.void][n - 1])
      expect((yield* timed(hedge(work), 2000)).at).toBe(1100)
    })
  )

  it.effect("holds back a retry though another attempt of the race gave the result", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([retrying(), Hedge.make({ after: 100 })])
      const attempts = [Effect.delay(pushback(0), 200), pushback(1000), Effect.void]
      expect((yield* timed(policy(Effect.suspend(() => attempts.shift())), 2000)).at).toBe(1100)
    })
  )

  it.effect("holds back an enclosing retry though the error was replaced", () =>
    Effect.gen(function* () {
      const inner = yield* Policy.make([])
      const asked = Effect.flatMap(Retry.attempt, (n) => (n === 1 ? pushback(700) : Effect.void))
      const work = Effect.mapError(inner(asked), () => ({ transient: true }))
      expect(yield* timed((yield* retrying())(work), 2000)).toMatchObject({ at: 700, exit: Exit.void })
    })
  )
})

describe("a finalizer's defect", () => {
  const work = Effect.ensuring(Effect.never, Effect.delay(Effect.die("rollback failed"), 20))
  const under = (...stages) => Effect.flatMap(Policy.make(stages), (policy) => policy(work))
  const timeout = (millis) => (effect) => Effect.flatMap(Timeout.make(millis), (policy) => policy(effect))

  it.effect.each([
    ["a nested policy", timeout(50)(under(Timeout.make(1000)))],
    ["a hedge", under(Timeout.make(50), Hedge.make({ after: 1000 }))],
    [
      "a user's stage",
      under(
        Timeout.make(50),
        stageOf((next, call) => next(call)),
        Timeout.make(1000)
      )
    ]
  ])("stays in the cause through %s", ([, call]) =>
    Effect.gen(function* () {
      const { error, exit } = yield* timed(call, 100)
      expect([error._tag, ...Cause.defects(exit.cause)]).toEqual(["TimedOut", "rollback failed"])
    })
  )

  it.effect("is logged when its attempt lost a race", () =>
    Effect.gen(function* () {
      const logged = []
      const logger = Logger.make(({ cause }) => logged.push(...Cause.defects(cause)))
      const hedge = yield* Hedge.make({ after: 10 })
      const call = hedge(Effect.flatMap(Retry.attempt, (n) => (n === 1 ? work : Effect.succeed("won"))))
      const { value } = yield* timed(Effect.provide(call, Logger.replace(Logger.defaultLogger, logger)), 100)
      expect([value, ...logged]).toEqual(["won", "rollback failed"])
    })
  )
})
