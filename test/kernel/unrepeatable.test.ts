import { describe, expect, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Option, Request, RequestResolver, TestClock } from "effect"
import { Backoff, Deadline, Hedge, Policy, Retry, Timeout } from "effect-resilience"
import { vi } from "vitest"
import { NO_CONTEXT, withContext } from "../../src/kernel/context.js"
import { timed } from "../support/timeline.js"

const down = Effect.fail({ transient: true })
const retrying = () => Retry.make({ times: 2, backoff: Backoff.fixed(0), budget: false })

/** An unrepeatable write, and how often it was made. */
const makeWrite = (result = down) =>
  Effect.map(Policy.make([]), (bank) => {
    const made = { count: 0 }
    const work = Effect.suspend(() => (made.count++, result))
    return { made, write: bank.run(work, { repeatable: false }) }
  })

describe("a write in a batch of requests", () => {
  const Ask = Request.tagged("Ask")
  const resolverOf = (work) =>
    RequestResolver.makeBatched((requests) =>
      Effect.flatMap(Effect.exit(work), (exit) => Effect.forEach(requests, (each) => Request.complete(each, exit)))
    )
  const ask = (work) => Effect.request(Ask({}), work)
  const batch = (...calls) => Effect.all(calls.map(Effect.exit), { batching: true })

  it.effect.each([
    ["directly", (request) => request],
    ["in a nested batch", (request) => Effect.all([request, Effect.void], { batching: true })],
    ["in a nested policy", (request) => Effect.flatMap(Policy.make([]), (inner) => inner(request))],
    ["after another request", (request) => Effect.zipRight(ask(resolverOf(Effect.void)), request)]
  ])("is made once for calls that ask %s", ([, wrap]) =>
    Effect.gen(function* () {
      const { made, write } = yield* makeWrite()
      const call = (yield* retrying())(wrap(ask(resolverOf(write))))
      yield* batch(call, call)
      expect(made.count).toBe(1)
    })
  )

  it.effect("is not repeated when it succeeded and the call failed later", () =>
    Effect.gen(function* () {
      const { made, write } = yield* makeWrite(Effect.void)
      const call = (yield* retrying())(Effect.zipRight(ask(resolverOf(Deadline.clear(write))), down))
      yield* batch(call, call)
      expect(made.count).toBe(1)
    })
  )

  it.effect("is not repeated when its request was the only one, and its resolver cleared the deadline", () =>
    Effect.gen(function* () {
      const { made, write } = yield* makeWrite()
      yield* Effect.exit((yield* retrying())(ask(resolverOf(Deadline.clear(write)))))
      expect(made.count).toBe(1)
    })
  )

  it.effect("leaves the calls that asked another resolver free to retry", () =>
    Effect.gen(function* () {
      const { write } = yield* makeWrite()
      const retry = yield* retrying()
      let reads = 0
      const read = resolverOf(Effect.suspend(() => (reads++, down)))
      yield* batch(retry(ask(resolverOf(write))), retry(ask(read)))
      expect(reads).toBe(3)
    })
  )

  it.effect("runs a call's finalizers when its caller leaves during the batch", () =>
    Effect.gen(function* () {
      let finalized = 0
      const request = ask(resolverOf(Effect.sleep(1000)))
      const call = (yield* retrying())(
        Effect.ensuring(
          request,
          Effect.sync(() => finalized++)
        )
      )
      yield* timed(Effect.timeout(batch(call, call), 100), 2000)
      expect(finalized).toBe(2)
    })
  )
})

describe("a second copy of the package", () => {
  const loadCopy = Effect.promise(() => (vi.resetModules(), import("effect-resilience")))

  it.effect("sees the first one's deadline and attempt, and keeps it from repeating a write", () =>
    Effect.gen(function* () {
      const copy = yield* loadCopy
      expect(copy.Policy.make).not.toBe(Policy.make)
      const outer = yield* Policy.make([Timeout.make(500), retrying()])
      const inner = yield* copy.Policy.make([copy.Timeout.make(9000)])
      const seen = []
      const look = Effect.map(Effect.all([copy.Deadline.remaining, copy.Retry.attempt]), (each) => seen.push(each))
      yield* Effect.exit(outer(inner.run(Effect.zipRight(look, down), { repeatable: false })))
      expect(seen).toMatchObject([[{ value: { value: { millis: 500 } } }, 1]])
    })
  )

  it.effect("is kept from repeating a write of the first, and from hedging it", () =>
    Effect.gen(function* () {
      const copy = yield* loadCopy
      const { made, write } = yield* makeWrite(Effect.delay(down, 100))
      const stages = [copy.Retry.make({ times: 2 }), copy.Hedge.make({ after: 10, budget: false })]
      yield* timed((yield* copy.Policy.make(stages))(Effect.delay(write, 50)), 5000)
      expect(made.count).toBe(1)
    })
  )

  it.effect("learns of a write even if its calls have nothing else in common with ours", () =>
    Effect.gen(function* () {
      const { made, write } = yield* makeWrite()
      let claims = 0
      const call = { state: { outside: {}, unrepeatableStarts: 0 }, record: { claimAll: () => ++claims > 0 } }
      const outer = { ...NO_CONTEXT, call }
      expect(yield* Effect.flip(withContext(write, outer))).toEqual({ transient: true })
      expect([made.count, call.state.unrepeatableStarts, claims]).toEqual([1, 1, 1])
    })
  )

  it.effect("does not have its refusals counted by the first", () =>
    Effect.gen(function* () {
      const copy = yield* loadCopy
      const own = copy.Policy.stage({ name: "own", run: (_, call) => call.refuse({ transient: true }) })
      let attempts = 0
      yield* Effect.exit((yield* retrying())(Effect.suspend(() => (attempts++, own(Effect.void)))))
      expect(attempts).toBe(1)
    })
  )
})

describe("Deadline.clear", () => {
  it.effect.each([
    ["in the call's fiber", (work) => work],
    ["in a child fiber", (work) => Effect.flatMap(Effect.fork(work), Fiber.join)],
    ["in a concurrent Effect.all", (work) => Effect.all([work, Effect.void], { concurrency: 2 })],
    ["under Effect.timeout", (work) => Effect.timeout(work, 1000)]
  ])("does not let a retry repeat a write that the call waits for %s", ([, wrap]) =>
    Effect.gen(function* () {
      for (const stages of [[retrying()], [retrying(), Timeout.make(5000)]]) {
        const { made, write } = yield* makeWrite()
        yield* Effect.exit((yield* Policy.make(stages))(wrap(Deadline.clear(write))))
        expect(made.count).toBe(1)
      }
    })
  )

  const backgrounds = [
    ["cleared and then forked", (work) => work.pipe(Deadline.clear, Effect.forkDaemon)],
    ["forked and then cleared", (work) => work.pipe(Effect.forkDaemon, Deadline.clear)]
  ]

  it.effect.each(backgrounds)("frees work that is %s of its call's attempts and retries", ([, background]) =>
    Effect.gen(function* () {
      const { write } = yield* makeWrite(Retry.attempt)
      const seen = []
      const work = Effect.flatMap(Effect.flatMap(background(write), Fiber.join), (n) => (seen.push(n), down))
      yield* Effect.exit((yield* retrying())(work))
      expect(seen).toEqual([1, 1, 1])
    })
  )

  it.effect.each(backgrounds)("lets work that is %s outlast a lost hedge", ([, background]) =>
    Effect.gen(function* () {
      const { write } = yield* makeWrite(Effect.void)
      let job
      const loser = Effect.flatMap(background(Effect.delay(write, 500)), (fiber) => ((job = fiber), Effect.never))
      yield* timed((yield* Hedge.make({ after: 20 }))(Effect.suspend(() => (job ? Effect.void : loser))), 1000)
      expect(yield* Fiber.await(job)).toEqual(Exit.void)
    })
  )

  it.effect("gives the deadline back afterwards", () =>
    Effect.gen(function* () {
      const work = Effect.all([Deadline.clear(Deadline.remaining), Deadline.remaining])
      const timeout = yield* Timeout.make(500)
      const forked = yield* timeout(Effect.flatMap(Effect.forkDaemon(work), Fiber.join))
      yield* TestClock.adjust(0)
      for (const each of [yield* timeout(work), forked]) expect(each.map(Option.isSome)).toEqual([false, true])
    })
  )
})

describe("a write in a hedged call", () => {
  it.effect("is made once though a retry stands between the race and the work", () =>
    Effect.gen(function* () {
      const { made, write } = yield* makeWrite(Effect.sleep(500))
      const policy = yield* Policy.make([Hedge.make({ after: 100 }), retrying()])
      yield* timed(policy(Effect.delay(write, 150)), 1000)
      expect(made.count).toBe(1)
    })
  )

  it.effect("is made in the background only for the attempt whose result the caller got", () =>
    Effect.gen(function* () {
      const bank = yield* Policy.make([])
      const written = []
      const work = Effect.gen(function* () {
        const attempt = yield* Retry.attempt
        const write = Effect.sync(() => written.push(attempt))
        yield* Effect.forkDaemon(Effect.delay(bank.run(write, { repeatable: false }), 500))
        return yield* Effect.delay(Effect.fail(attempt), 150)
      })
      const { error } = yield* timed((yield* Hedge.make({ after: 100 }))(work), 1000)
      expect([error, written]).toEqual([2, [2]])
    })
  )
})
