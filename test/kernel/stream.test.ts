import { describe, expect, it } from "@effect/vitest"
import { Cause, Chunk, Clock, Effect, Exit, Mailbox, Option, Scope, Stream } from "effect"
import {
  Backoff,
  Balancer,
  Breaker,
  ConcurrencyLimit,
  Deadline,
  Hedge,
  Policy,
  Retry,
  Throttle,
  Timeout
} from "effect-resilience"
import { Simulation } from "effect-resilience/testing"

const simulate = (name, body) => it.effect(name, () => Simulation.run(Effect.gen(body), { seed: 1 }))
const down = { transient: true }
const retrying = () => Retry.make({ times: 3, backoff: Backoff.fixed(0), budget: false })
const after = (millis, value) => Stream.fromEffect(Effect.as(Effect.sleep(millis), value))
const inTurn = (...streams) => streams.reduce((all, each) => Stream.concat(all, each))
const attempts = (...streams) => Stream.unwrap(Effect.map(Retry.attempt, (n) => streams[n - 1]))

/** The elements, then the error if there is one, then the time that it took. */
const drain = (stream) =>
  Effect.gen(function* () {
    const start = yield* Clock.currentTimeMillis
    const seen = []
    const push = (each) => Effect.sync(() => seen.push(each))
    yield* Effect.catchAll(Stream.runForEach(stream, push), (error) => push(error.limit ?? error._tag ?? error))
    return [...seen, (yield* Clock.currentTimeMillis) - start]
  })

/** A policy of these stages round a breaker and a single permit. */
const watched = (...stages) =>
  Effect.gen(function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 2, openFor: 1000 })
    const limit = yield* ConcurrencyLimit.make({ limit: 1 })
    const policy = yield* Policy.make([...stages, Effect.succeed(breaker), Effect.succeed(limit)])
    return { policy, state: breaker.state, inFlight: Effect.map(limit.state, ({ inFlight }) => inFlight) }
  })

describe("policy.stream", () => {
  simulate("bounds the wait for the first element, and not the rest", function* () {
    const policy = yield* Timeout.make(100)
    expect(yield* drain(policy.stream(after(101, "a")))).toEqual(["overall", 100])
    expect(yield* drain(policy.stream(inTurn(Stream.fromChunk(Chunk.empty()), Stream.never)))).toEqual(["overall", 100])
    expect(yield* drain(policy.stream(inTurn(after(99, "a"), after(5000, "b"))))).toEqual(["a", "b", 5099])
    expect(yield* drain(policy.stream(Stream.empty))).toEqual([0])
  })

  simulate("bounds each later gap by idleTimeout, and stops the source first", function* () {
    const policy = yield* Policy.make([])
    const source = Stream.ensuring(inTurn(after(900, "a"), after(99, "b"), Stream.never), Effect.sleep(5))
    expect(yield* drain(policy.stream(source, { idleTimeout: 100 }))).toEqual(["a", "b", "read", 1104])
    expect(yield* drain(policy.with({ idleTimeout: 50 }).stream(source))).toEqual(["a", "read", 955])
    const bad = yield* Effect.exit(drain(policy.stream(source, { idleTimeout: -1 })))
    expect(Cause.squash(bad.cause).message).toContain("idleTimeout must be")
  })

  simulate("retries before the first element, and never after it", function* () {
    const policy = yield* Policy.make([retrying(), Timeout.make(100)])
    const source = attempts(Stream.fail(down), Stream.never, inTurn(after(1, "a"), Stream.fail(down)), after(1, "b"))
    expect(yield* drain(policy.stream(source))).toEqual(["a", down, 101])
  })

  simulate("shows classify the first element, and frees a stream that it turns down", function* () {
    let freed = 0
    const source = attempts(
      Stream.ensuring(
        inTurn(after(1, "error"), Stream.never),
        Effect.sync(() => freed++)
      ),
      after(1, "a")
    )
    const classify = (exit) => (exit.value === "error" ? "transient" : undefined)
    const { inFlight, policy } = yield* watched(retrying())
    expect([yield* drain(policy.stream(source, { classify })), freed, yield* inFlight]).toEqual([["a", 2], 1, 0])
  })

  simulate("delivers only the winner of a hedge, and stops the loser", function* () {
    const stoppedAt = []
    const noted = (stream) =>
      Stream.ensuring(
        stream,
        Effect.tap(Clock.currentTimeMillis, (at) => stoppedAt.push(at))
      )
    const source = attempts(noted(after(500, "slow")), noted(inTurn(after(10, "a"), after(1000, "b"))))
    const start = yield* Clock.currentTimeMillis
    expect(yield* drain((yield* Hedge.make({ after: 50 })).stream(source))).toEqual(["a", "b", 1060])
    expect(stoppedAt.map((at) => at - start)).toEqual([60, 1060])
  })

  simulate("holds a permit until the stream ends, however it does", function* () {
    const { inFlight, policy } = yield* watched(Timeout.make(100))
    const stream = (rest) =>
      policy.stream(inTurn(after(1, "a"), Stream.fromEffect(inFlight), rest), { idleTimeout: 50 })
    for (const each of [stream(Stream.empty), stream(Stream.fail(down)), Stream.take(stream(Stream.never), 2)]) {
      expect([(yield* drain(each))[1], yield* inFlight]).toEqual([1, 0])
    }
    yield* Effect.timeoutOption(drain(stream(Stream.never)), 20)
    expect(yield* inFlight).toBe(0)
  })

  for (const [name, rest] of [
    ["a failure", Stream.fail(down)],
    ["a stall", Stream.never]
  ]) {
    simulate(`counts ${name} in mid-stream against the dependency`, function* () {
      const { policy, state } = yield* watched(Throttle.make({ grace: 0, maxRefusalRate: 0.001 }))
      const call = drain(policy.stream(inTurn(after(1, "a"), rest), { idleTimeout: 100 }))
      yield* Effect.repeatN(call, 1)
      expect(yield* state).toBe("open")
      expect((yield* policy.snapshot).stages[0].state.refusalRate).toBe(0.001)
    })
  }

  simulate("does not count a consumer that stops, fails or reads slowly", function* () {
    const { policy, state } = yield* watched()
    const stream = policy.stream(inTurn(after(1, "a"), after(1, "b")), { idleTimeout: 100 })
    const slow = Stream.tap(stream, () => Effect.sleep(5000))
    const consumers = [Stream.take(stream, 1), Stream.tap(stream, () => Effect.fail(down)), Stream.timeout(slow, 2000)]
    for (const each of consumers) yield* Effect.repeatN(drain(each), 2)
    expect([yield* drain(slow), yield* state]).toEqual([["a", "b", 10_002], "closed"])
  })

  simulate("lets a probe close the breaker at its first element", function* () {
    const { policy, state } = yield* watched()
    yield* Effect.repeatN(drain(policy.stream(Stream.fail(down))), 1)
    yield* Effect.sleep(1000)
    expect(yield* drain(policy.stream(inTurn(after(1, "a"), Stream.fromEffect(state))))).toEqual(["a", "closed", 1])
  })

  simulate("pulls no further than its consumer does", function* () {
    let made = 0
    const source = Stream.repeatEffect(Effect.sync(() => ++made))
    const stream = (yield* Timeout.make(100)).stream(source, { idleTimeout: 100 })
    const ahead = yield* Stream.runCollect(
      Stream.take(
        Stream.map(stream, (n) => made - n),
        1000
      )
    )
    expect(Math.max(...ahead)).toBe(0)
  })

  simulate("keeps a producer that the source forked, free of the timeout", function* () {
    const source = Stream.unwrap(
      Effect.gen(function* () {
        const mailbox = yield* Mailbox.make()
        const offer = Effect.flatMap(Deadline.remaining, (left) => mailbox.offer(Option.isSome(left)))
        yield* Effect.fork(Effect.ensuring(Effect.repeatN(Effect.delay(offer, 60), 2), mailbox.end))
        return Mailbox.toStream(mailbox)
      })
    )
    const policy = yield* Policy.make([Timeout.make(100), Hedge.make({ after: 90 })])
    expect(yield* drain(policy.stream(source, { idleTimeout: 100 }))).toEqual([true, false, false, 180])
  })

  simulate("keeps a balancer's endpoint pending, and blames it for a failure in mid-stream", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a", "b"], ejection: { consecutiveFailures: 1 } })
    const pending = Effect.map(balancer.snapshot, (all) => all.reduce((sum, { inFlight }) => sum + inFlight, 0))
    const body = inTurn(after(1, "a"), Stream.fromEffect(pending), Stream.fail(down))
    const stream = (yield* Policy.make([])).stream(Stream.unwrap(balancer.use(() => Effect.succeed(body))))
    expect([yield* drain(stream), yield* pending]).toEqual([["a", 1, down, 1], 0])
    expect((yield* balancer.snapshot).filter(({ status }) => status === "ejected")).toHaveLength(1)
  })
})

describe("policy.scoped", () => {
  const resource = (log, open = Effect.void) =>
    Effect.flatMap(Retry.attempt, (n) =>
      Effect.zipRight(
        Effect.addFinalizer((exit) => Effect.sync(() => log.push(`${n} ${exit._tag}`))),
        Effect.as(open, n)
      )
    )

  simulate("holds a permit until the scope has closed and the resource is freed", function* () {
    const { inFlight, policy } = yield* watched(Timeout.make(100))
    const seen = []
    const look = Effect.tap(inFlight, (count) => seen.push(count))
    yield* Effect.scoped(Effect.zipRight(policy.scoped(Effect.addFinalizer(() => look)), Effect.delay(look, 5000)))
    expect([...seen, yield* inFlight]).toEqual([1, 1, 0])
  })

  simulate("frees what each failed, late or unwanted attempt had acquired, before the next", function* () {
    const log = []
    const open = Effect.flatMap(
      Retry.attempt,
      (n) => [Effect.fail(down), Effect.never, Effect.void, Effect.void][n - 1]
    )
    const classify = (exit) => (exit.value === 3 ? "transient" : undefined)
    const policy = yield* Policy.make([retrying(), Timeout.make(100)])
    yield* Effect.scoped(Effect.tap(policy.scoped(resource(log, open), { classify }), (n) => log.push(`using ${n}`)))
    expect(log).toEqual(["1 Failure", "2 Failure", "3 Failure", "using 4", "4 Success"])
  })

  simulate("counts a failure of the scope, and not an answer or an interruption", function* () {
    const { policy, state } = yield* watched()
    const use = (body) =>
      Effect.repeatN(Effect.exit(Effect.scoped(Effect.zipRight(policy.scoped(Effect.void), body))), 1)
    yield* use(Effect.fail({ transient: false }))
    yield* use(Effect.interrupt)
    expect(yield* state).toBe("closed")
    yield* use(Effect.fail(down))
    expect(yield* state).toBe("open")
  })

  simulate("gives the permit straight back in a scope that is closed already", function* () {
    const { inFlight, policy } = yield* watched()
    const log = []
    const scope = yield* Scope.make()
    yield* Scope.close(scope, Exit.void)
    yield* Scope.extend(policy.scoped(resource(log)), scope)
    expect([log, yield* inFlight]).toEqual([["1 Success"], 0])
  })

  simulate("is on a service's tag, as stream is", function* () {
    class Bank extends Policy.Service()("Bank", [Timeout.make(100)]) {}
    const both = Effect.all([drain(Bank.stream(Stream.never)), Effect.flip(Effect.scoped(Bank.scoped(Effect.never)))])
    expect(yield* Effect.provide(both, Bank.Default)).toMatchObject([["overall", 100], { policy: "Bank" }])
  })
})

describe("a stream that has ended inside a longer one", () => {
  const long = Stream.concat(Stream.make(0), Stream.never)
  const ways = {
    merge: (short) => Stream.merge(short, long),
    zipLatest: (short) => Stream.zipLatest(short, long),
    buffer: (short) => Stream.tap(Stream.buffer(short, { capacity: 16 }), () => Effect.never)
  }
  for (const [name, combine] of Object.entries(ways)) {
    simulate(`has run its finalizers and returned its permit under ${name}`, function* () {
      for (const source of [Stream.make(1, 2, 3), Stream.empty]) {
        const policy = yield* ConcurrencyLimit.make({ limit: 1 })
        let isFinalized = false
        const short = Stream.ensuring(
          source,
          Effect.sync(() => (isFinalized = true))
        )
        yield* Effect.fork(Stream.runDrain(combine(policy.stream(short))))
        yield* Effect.sleep(1000)
        expect([isFinalized, yield* Effect.isSuccess(policy(Effect.void))]).toEqual([true, true])
      }
    })
  }
})
