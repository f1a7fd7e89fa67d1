// @ts-nocheck
import { describe, expect, it } from "@effect/vitest"
import { Effect, Request, RequestResolver } from "effect"
import { Backoff, Deadline, Hedge, Policy, Retry, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"

const down = Effect.fail({ transient: true })
const retrying = () => Retry.make({ times: 2, backoff: Backoff.fixed(5), budget: false })
const Ask = Request.tagged("Ask")
const all = (...calls) => Effect.all(calls.map(Effect.exit), { concurrency: "unbounded" })

/** A resolver that runs `work` once for each batch, through `wrap`. `batches` has their sizes. */
const makeResolver = (work, { repeatable = false, wrap = (effect) => effect } = {}) =>
  Effect.map(Policy.make([]), (bank) => {
    const batches = []
    const resolver = RequestResolver.make((entries) => {
      const send = Effect.suspend(() => (batches.push(entries.length), work))
      return Effect.flatMap(Effect.exit(wrap(bank.run(send, { repeatable }))), (exit) =>
        Effect.forEach(entries, (entry) => Request.complete(entry, exit))
      )
    })
    return { batches, ask: Effect.suspend(() => Effect.request(Ask({}), resolver)) }
  })

const simulated = (program) => Simulation.run(Effect.gen(program))

describe("a write that is marked inside its resolver", () => {
  it.live.each([
    ["directly", (write) => write],
    ["in a fiber of its own", (write) => Effect.all([write, Effect.void], { concurrency: 2 })],
    ["under Deadline.clear", Deadline.clear],
    ["and its error is replaced", Effect.mapError(() => ({ transient: true }))]
  ])("is made once for all calls when it runs %s", ([, wrap]) =>
    simulated(function* () {
      const { ask, batches } = yield* makeResolver(down, { wrap })
      const retry = yield* retrying()
      yield* all(retry(ask), retry(ask), retry(Effect.all([ask, Effect.void], { concurrency: 2 })))
      expect(batches.reduce((sum, size) => sum + size)).toBe(3)
    })
  )

  it.live("is made once when no policy is around the first request", () =>
    simulated(function* () {
      const { ask, batches } = yield* makeResolver(down)
      yield* all(ask, (yield* retrying())(ask))
      expect(batches).toEqual([2])
    })
  )

  it.live("is not repeated after a timeout, by a hedge, or when the call fails after it", () =>
    simulated(function* () {
      const timed = yield* Policy.make([retrying(), Timeout.make(100)])
      const hedged = yield* Hedge.make({ after: 100 })
      const retry = yield* retrying()
      const { ask, batches } = yield* makeResolver(Effect.sleep(500))
      yield* all(ask, timed(ask), hedged(ask), retry(Effect.andThen(ask, down)))
      expect(batches).toEqual([4])
    })
  )

  it.live("is made once when one resolver asks another", () =>
    simulated(function* () {
      const inner = yield* makeResolver(down)
      const outer = yield* makeResolver(inner.ask, { repeatable: true })
      const retry = yield* retrying()
      yield* all(retry(outer.ask), retry(outer.ask))
      expect([outer.batches, inner.batches]).toEqual([[2], [1]])
    })
  )

  it.live("leaves calls free to retry that made no request, or made one earlier, or are marked repeatable", () =>
    simulated(function* () {
      const retry = yield* retrying()
      const write = yield* makeResolver(Effect.sleep(50))
      const [earlier, marked] = yield* Effect.replicateEffect(
        makeResolver(Effect.delay(down, 20), { repeatable: true }),
        2
      )
      let plain = 0
      yield* all(
        retry(earlier.ask),
        write.ask,
        retry(Effect.suspend(() => (plain++, Effect.delay(down, 20)))),
        retry.run(marked.ask, { repeatable: true })
      )
      expect([earlier.batches.length, plain, marked.batches.length]).toEqual([3, 3, 3])
    })
  )
})

it.live("a write that is marked around each request is made once", () =>
  simulated(function* () {
    const { ask, batches } = yield* makeResolver(down, { repeatable: true })
    const call = (yield* retrying()).run(ask, { repeatable: false })
    yield* all(call, call, call)
    expect(batches).toEqual([3])
  })
)
