import { HttpClientRequest, HttpClientResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Option, Stream } from "effect"
import { Auto, Backoff, Breaker, ConcurrencyLimit, Policy, RateLimit, Retry, Stale, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { Readable } from "node:stream"
import { Down, live, metricOf, one, problemsOf } from "../../config/support.js"
import { simulate } from "../../support/balancer.js"
import { defectOf } from "../../support/timeline.js"

const down = Effect.suspend(() => new Down())
const notFound = Effect.fail({ _tag: "NotFound", transient: false })
const stale = Stale.make({ maxAge: "1 minute" })

/** The value of a call, or its error's tag. */
const ask = (policy, work, call = {}) =>
  Effect.catchAll(policy.run(work, { cacheKey: "a", ...call }), ({ _tag }) => Effect.succeed(_tag))

describe("Stale", () => {
  simulate("serves the latest success up to its age, and tells the caller", function* () {
    const policy = yield* Policy.make([stale], { name: "aged" })
    const told = []
    const call = { onStale: (each) => told.push(each) }
    expect(yield* ask(policy, down, call)).toBe("Down")
    for (const value of [1, 2]) expect(yield* ask(policy, Effect.succeed(value), call)).toBe(value)
    yield* Effect.sleep("1 minute")
    expect(yield* ask(policy, down, call)).toBe(2)
    yield* Effect.sleep(1)
    expect(yield* ask(policy, down, call)).toBe("Down")
    expect(told).toMatchObject([{ ageMillis: 60_000, cause: { _tag: "Down" } }])
    expect(metricOf("aged", "stale_total")).toEqual({ "stale served": 1, "stale missed": 2 })
  })

  simulate("serves a result that is undefined", function* () {
    const policy = yield* stale
    yield* ask(policy, Effect.void)
    expect(yield* ask(policy, down)).toBeUndefined()
  })

  simulate("never serves one key's result to another, nor to a call without a cache key", function* () {
    const policy = yield* stale
    yield* ask(policy, Effect.succeed("secret"), { key: "ab", cacheKey: "c" })
    yield* ask(policy, Effect.succeed("unnamed"), { cacheKey: undefined })
    for (const [key, cacheKey] of [["a", "bc"], ["other", "c"], [undefined, "c"], ["", "c"], ["ab", undefined], []]) {
      expect(yield* ask(policy, down, { key, cacheKey })).toBe("Down")
    }
    const other = yield* Policy.make([Effect.succeed(policy)], { name: "other" })
    expect(yield* ask(other, down, { key: "ab", cacheKey: "c" })).toBe("Down")
    expect(yield* ask(policy.with({ key: "ab", cacheKey: "c" }), down, { cacheKey: undefined })).toBe("secret")
  })

  simulate("keeps its cache key from a nested policy, and refuses one that is no string", function* () {
    const [outer, inner] = [yield* Timeout.make(100), yield* stale]
    yield* ask(outer, inner(Effect.succeed(1)))
    expect(yield* ask(inner, down)).toBe("Down")
    expect(String(yield* defectOf(ask(inner, down, { cacheKey: { id: 1 } })))).toContain("cacheKey must be a string")
  })

  simulate("passes an answer on and forgets what it contradicts, even if an older call ends later", function* () {
    const policy = yield* stale
    yield* ask(policy, Effect.succeed(1))
    const older = yield* Effect.fork(ask(policy, Effect.delay(Effect.succeed(1), 100)))
    yield* Effect.sleep(10)
    expect(yield* ask(policy, notFound)).toBe("NotFound")
    yield* Fiber.join(older)
    expect(yield* ask(policy, down)).toBe("Down")
  })

  simulate("keeps no first result that a later answer has contradicted", function* () {
    const policy = yield* stale
    const older = yield* Effect.fork(ask(policy, Effect.delay(Effect.succeed(1), 100)))
    yield* Effect.delay(ask(policy, notFound), 10)
    yield* Fiber.join(older)
    expect(yield* ask(policy, down)).toBe("Down")
  })

  simulate("hides no unknown error, defect or interruption", function* () {
    const policy = yield* stale
    yield* ask(policy, Effect.succeed(1))
    expect(yield* ask(policy, Effect.fail({ _tag: "Odd" }))).toBe("Odd")
    for (const work of [Effect.die("bug"), Effect.ensuring(down, Effect.die("bug")), Effect.interrupt]) {
      expect(Exit.isFailure(yield* Fiber.await(yield* Effect.fork(ask(policy, work))))).toBe(true)
    }
    expect(yield* ask(policy, down)).toBe(1)
  })

  simulate("goes by classify, for a failure that is a value", function* () {
    const policy = yield* Policy.make([stale], { classify: (exit) => (exit.value === 503 ? "transient" : undefined) })
    const results = yield* Effect.forEach([503, 200, 503, 503], (status) => ask(policy, Effect.succeed(status)))
    expect(results).toEqual([503, 200, 200, 200])
  })

  simulate("lets the stages inside it retry and open, and covers their refusal", function* () {
    const policy = yield* Policy.make([stale, Retry.make({ times: 1 }), Breaker.make({ consecutiveFailures: 2 })])
    yield* ask(policy, Effect.succeed(1))
    const causes = []
    let attempts = 0
    const work = Effect.suspend(() => (attempts++, down))
    const call = ask(policy, work, { onStale: ({ cause }) => causes.push(cause._tag) })
    expect([yield* call, yield* call, attempts, causes]).toEqual([1, 1, 2, ["Down", "BreakerOpen"]])
  })

  simulate("covers a timeout in the work or in a queue, and a nested policy's refusal", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 5 })
    const policy = yield* Policy.make([stale, Timeout.make(100), Effect.succeed(limit)])
    const once = yield* RateLimit.make({ limit: 1, per: "1 hour" })
    yield* ask(policy, once(Effect.succeed(1)))
    expect([yield* ask(policy, once(Effect.succeed(2))), yield* ask(policy, Effect.never)]).toEqual([1, 1])
    yield* Effect.fork(limit(Effect.never))
    yield* Effect.sleep(1)
    expect(yield* ask(policy, Effect.succeed(3))).toBe(1)
  })

  simulate("does not make a nested policy's stale result young again", function* () {
    const [outer, inner] = [yield* stale, yield* stale]
    const both = (work) => ask(outer, inner.run(work, { cacheKey: "b" }))
    yield* both(Effect.succeed(1))
    expect(yield* Effect.delay(both(down), "50 seconds")).toBe(1)
    expect(yield* Effect.delay(both(down), "50 seconds")).toBe("Down")
  })

  simulate("keeps the latest maxEntries results, whatever else is asked for", function* () {
    const policy = yield* Stale.make({ maxAge: "1 minute", maxEntries: 2 })
    for (const cacheKey of ["a", "b", "a", "c"]) yield* ask(policy, Effect.succeed(cacheKey), { cacheKey })
    for (const cacheKey of ["x", "y"]) yield* ask(policy, notFound, { cacheKey })
    expect(yield* Effect.forEach(["a", "b", "c"], (cacheKey) => ask(policy, down, { cacheKey }))).toEqual([
      "a",
      "Down",
      "c"
    ])
    expect((yield* policy.snapshot).stages[0].state).toEqual({ entries: 2 })
  })

  simulate("in shadow counts what it would serve, and serves nothing", function* () {
    const policy = yield* Policy.make([Policy.shadow(stale)], { name: "tried" })
    const told = []
    yield* ask(policy, Effect.succeed(1))
    expect([yield* ask(policy, down, { onStale: (each) => told.push(each) }), told]).toEqual(["Down", []])
    expect(metricOf("tried", "stale_total")).toMatchObject({ "stale served true": 1 })
  })
})

describe("a result that can be read only once", () => {
  const kinds = {
    "a fetch response": () => new Response("text"),
    "a response of Effect's client": () => HttpClientResponse.fromWeb(HttpClientRequest.get("/"), new Response("text")),
    "a web stream": () => new ReadableStream(),
    "an SDK's wrapper of a Node stream": () => ({ $metadata: {}, Body: Readable.from(["text"]) }),
    "an optional response in a record": () => ({ page: Option.some(new Response("text")) }),
    "a Map of responses": () => new Map([["a", new Response("text")]]),
    "a list of optional iterators": () => Option.some([[1].values()])
  }
  for (const [name, make] of Object.entries(kinds)) {
    simulate(`is not kept: ${name}`, function* (logs) {
      const policy = yield* stale
      for (const work of [Effect.succeed(1), Effect.sync(make), Effect.sync(make)]) yield* ask(policy, work)
      expect([yield* ask(policy, down), logs]).toEqual(["Down", [expect.stringContaining("read only once")]])
    })
  }

  simulate("is told from data that can be read again", function* () {
    const policy = yield* stale
    const data = { bytes: Buffer.alloc(9), map: new Map([[1, 2]]), blob: new Blob(["x"]), next: "page 2", self: {} }
    data.self = data
    const page = { data, bodyUsed: 1, getReader: "Ann", list: Object.assign([1], { next: 2 }) }
    yield* ask(policy, Effect.succeed(page))
    expect(yield* ask(policy, down)).toBe(page)
  })

  simulate("includes streams and scoped resources, which are not served either", function* () {
    const policy = (yield* stale).with({ cacheKey: "a" })
    yield* policy(Effect.succeed(1))
    yield* Stream.runDrain(policy.stream(Stream.make(2)))
    yield* Effect.scoped(policy.scoped(Effect.succeed(3)))
    expect(yield* Effect.flip(Stream.runDrain(policy.stream(Stream.fromEffect(down))))).toBeInstanceOf(Down)
    expect(yield* Effect.flip(Effect.scoped(policy.scoped(down)))).toBeInstanceOf(Down)
    expect(yield* policy(down)).toBe(1)
  })
})

describe("Stale in a file", () => {
  it.scoped("stands outside Auto, and keeps its results through a reload that lowers their number", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one("timeout: 1s, auto: true, stale: { max_age: 1m }"))
      const policy = yield* policies.policy("a")
      expect((yield* policy.snapshot).stages[0]).toMatchObject({ stage: "stale", settings: { maxAgeMillis: 60_000 } })
      for (const cacheKey of ["a", "b"]) yield* ask(policy, Effect.succeed(cacheKey), { cacheKey })
      yield* reload(one("stale: { max_age: 2m, max_entries: 1 }"))
      expect([yield* ask(policy, down), yield* ask(policy, down, { cacheKey: "b" })]).toEqual(["Down", "b"])
    })
  )

  it("needs an age", () =>
    expect(problemsOf(one("stale: true"))).toMatchObject([{ path: "services.a.stale.max_age", message: "is missing" }]))
})

it("Stale does not replace a good result with the body of a 503 that a nested fetch gave up on", async () => {
  const policy = PromisePolicy.make(Policy.make([stale, Retry.make({ times: 1, backoff: Backoff.fixed(0) })]))
  const answers = [200, 503, 503].map((status) => Response.json(status, { status }))
  const fetch = policy.fetchWith({ fetch: async () => answers.shift() })
  const read = () => policy.execute(async () => (await fetch("http://prices.test")).json(), { cacheKey: "a" })
  expect([await read(), await read()]).toEqual([200, 503])
  expect(await policy.execute(() => Promise.reject(new Down()), { cacheKey: "a" })).toBe(200)
  await policy.dispose()
})

it("Stale serves promises", async () => {
  const policy = PromisePolicy.make(Policy.make([stale, Auto.make({ timeout: "10 seconds" })]))
  const reset = Object.assign(new Error("reset"), { code: "ECONNRESET" })
  const causes = []
  const call = { cacheKey: "a", onStale: ({ cause }) => causes.push(cause) }
  await policy.execute(async () => 1, call)
  expect([await policy.execute(() => Promise.reject(reset), call), causes]).toEqual([1, [reset]])
  await expect(policy.execute(() => Promise.reject(reset))).rejects.toBe(reset)
  await policy.dispose()
})
