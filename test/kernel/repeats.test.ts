import { Cause, Data, Effect, Exit } from "effect"
import { Auto, Backoff, Hedge, Policy, Resend, Retry, Timeout } from "effect-resilience"
import { describe, expect, it } from "vitest"
import { answer, callEvery, dependency, outcomeOf, resultsOf, simulate } from "../support/auto/timeline.js"
import { isEffect4 } from "../support/major.js"

const timeout = 4000
const network = (code) => Effect.failSync(() => Object.assign(new Error(code), { _tag: code, code }))
const [refused, reset] = [network("ECONNREFUSED"), network("ECONNRESET")]
const asked = Effect.fail({ _tag: "Busy", transient: true })

/** Ends its first attempts as listed, and answers from then on. */
const scripted = (...endings) => dependency((_, attempt) => endings[attempt - 1] ?? answer)

/** How often a call runs, among other calls that succeed. */
const attemptsOf = (run, policy, ...endings) =>
  Effect.gen(function* () {
    const { sent, work } = scripted(...endings)
    yield* callEvery(100, 40, (index) => (index === 10 ? run(work) : policy(answer)))
    return sent.length
  })

describe("how often Auto runs a call", () => {
  const endings = { refused, asked, reset, hung: Effect.never, timedOut: Effect.timeout(Effect.never, 50) }

  it.each([
    [true, { refused: 2, asked: 2, reset: 2, hung: 2, timedOut: 2 }],
    [undefined, { refused: 2, asked: 2, reset: 1, hung: 1, timedOut: 1 }],
    [false, { refused: 1, asked: 1, reset: 1, hung: 1, timedOut: 1 }]
  ])("with repeatable: %s, said by the call, by Auto or by the policy", (repeatable, expected) =>
    simulate(function* () {
      for (const [name, ending] of Object.entries(endings)) {
        for (const make of [
          Effect.map(Auto.make({ timeout }), (auto) => auto.with({ repeatable })),
          Auto.make({ timeout, repeatable }),
          Policy.make([Auto.make({ timeout })], { repeatable })
        ]) {
          const policy = yield* make
          expect([name, yield* attemptsOf(policy, policy, ending)]).toEqual([name, expected[name]])
        }
      }
    })
  )

  it("follows the call before the default", () =>
    simulate(function* () {
      const reads = yield* Auto.make({ timeout, repeatable: true })
      const writes = yield* Auto.make({ timeout, repeatable: false })
      expect(yield* attemptsOf(reads.with({ repeatable: false }), reads, reset)).toBe(1)
      expect(yield* attemptsOf(writes.with({ repeatable: true }), writes, reset)).toBe(2)
    }))

  it("stops at the first unknown outcome after any number of proofs", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      expect(yield* attemptsOf(auto, auto, refused, asked, reset)).toBe(3)
    }))

  it("retries but never overlaps with resend: false", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout, repeatable: true, resend: false })
      expect(yield* attemptsOf(auto, auto, Effect.never)).toBe(1)
      expect(yield* attemptsOf(auto, auto, reset)).toBe(2)
    }))

  it("takes no verdict of classify for leave to repeat", () =>
    simulate(function* () {
      const classify = (exit) => (Exit.isFailure(exit) ? "transient" : undefined)
      const policy = yield* Policy.make([Auto.make({ timeout })], { classify })
      expect(yield* attemptsOf(policy, policy, Effect.fail("odd"))).toBe(1)
    }))

  it("keeps an unmarked call waiting through an outage", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const { work } = dependency((now) => (now > 500 && now < 2500 ? reset : answer))
      const results = resultsOf(yield* callEvery(20, 200, () => auto(work)))
      expect(results.filter((result) => result === "ok").length).toBeGreaterThan(185)
    }))
})

describe("proof is not enough for Auto", () => {
  const whole = (build) =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const inner = yield* Policy.make([])
      const { sent, work } = scripted()
      yield* Effect.exit(auto(yield* build(work, inner)))
      return sent.length
    })

  it("when an unmarked call inside the work had already succeeded", async () => {
    expect(await whole((charge, inner) => Effect.succeed(Effect.zipRight(inner(charge), refused)))).toBe(1)
  })

  it("unless that call was marked repeatable", async () => {
    const read = (work, inner) => Effect.succeed(Effect.zipRight(inner.run(work, { repeatable: true }), refused))
    expect(await whole(read)).toBeGreaterThan(1)
  })

  it("when another branch of the work was interrupted", async () => {
    const both = (charge) => Effect.succeed(Effect.all([charge, Effect.delay(refused, 10)], { concurrency: 2 }))
    expect(await whole((charge, inner) => both(inner(charge)))).toBe(1)
    // Effect 4 leaves the interruption out of the cause, so there only a branch that runs through a policy is seen.
    expect((await whole(both)) > 1).toBe(isEffect4)
  })

  it("when another branch of the work ended in a reset", async () => {
    const both = Effect.flatMap(Effect.all([Effect.cause(refused), Effect.cause(reset)]), ([first, second]) =>
      Effect.failCause(Cause.parallel(first, second))
    )
    expect(await whole((charge) => Effect.succeed(Effect.zipRight(charge, both)))).toBe(1)
  })
})

describe("a policy's default", () => {
  it("of true does not repeat a write inside the work, as the call's own true does", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout, repeatable: true })
      const write = (yield* Policy.make([])).with({ repeatable: false })
      expect(yield* attemptsOf((work) => auto(write(work)), auto, reset)).toBe(1)
      expect(yield* attemptsOf((work) => auto(write(work)), auto, Effect.never)).toBe(1)
      expect(yield* attemptsOf((work) => auto.run(write(work), { repeatable: true }), auto, reset)).toBe(2)
    }))

  it("of false binds Retry and Hedge, in its own policy and in those around it", () =>
    simulate(function* () {
      const stages = [Retry.make({ times: 2, backoff: Backoff.fixed(0) }), Hedge.make({ after: 10, budget: false })]
      const [outer, inner] = [yield* Policy.make(stages), yield* Policy.make(stages, { repeatable: false })]
      expect(yield* attemptsOf((work) => outer(inner(work)), inner, Effect.delay(asked, 100))).toBe(1)
    }))

  it("does not reach a nested policy", () =>
    simulate(function* () {
      const outer = yield* Policy.make([], { repeatable: true })
      const auto = yield* Auto.make({ timeout })
      expect(yield* attemptsOf((work) => outer(auto(work)), auto, reset)).toBe(1)
    }))

  it("must be true or false", async () => {
    await expect(Effect.runPromise(Policy.make([], { repeatable: "no" }))).rejects.toThrow("repeatable must be")
    const call = Effect.flatMap(Policy.make([]), (policy) => policy.run(Effect.void, { repeatable: "no" }))
    await expect(Effect.runPromise(call)).rejects.toThrow("repeatable must be")
  })
})

describe("an unmarked call", () => {
  it("is retried by a Retry around Auto, and by an Auto whose own call is marked", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const retry = yield* Retry.make({ times: 1 })
      const outer = (yield* Auto.make({ timeout })).with({ repeatable: true })
      expect(yield* attemptsOf((work) => retry(auto(work)), auto, reset)).toBe(2)
      expect(yield* attemptsOf((work) => outer(auto(work)), auto, reset)).toBe(2)
    }))

  it("is hedged by Hedge, but not sent again by Resend", () =>
    simulate(function* () {
      const hedged = yield* Policy.make([Timeout.make(timeout), Hedge.make({ after: 500 })])
      const resent = yield* Policy.make([Timeout.make(timeout), Resend.make({ timeout })])
      expect(yield* attemptsOf(hedged, hedged, Effect.never)).toBe(2)
      expect(yield* attemptsOf(resent, resent, Effect.never)).toBe(1)
    }))
})

describe("errors that nothing recognises", () => {
  class NotFound extends Data.TaggedError("NotFound") {}

  it.each([
    ["a tagged error", Effect.fail(new NotFound())],
    ["a string", Effect.fail("no such order")],
    ["a defect", Effect.die(new Error("a bug"))]
  ])("never make Auto hold or refuse a call: %s", (_, ending) =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const { sent, work } = dependency(() => Effect.delay(ending, 10))
      const outcomes = yield* callEvery(50, 200, () => Effect.exit(auto(work)))
      expect([sent.length, new Set(outcomes.map(({ took }) => took))]).toEqual([200, new Set([10])])
      expect(yield* outcomeOf(auto(answer))).toMatchObject({ result: "ok", took: 50 })
    })
  )
})
