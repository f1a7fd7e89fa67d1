import { HttpClient, HttpClientResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Cause, Effect, Exit, Fiber, Stream } from "effect"
import { Balancer, Breaker, ConcurrencyLimit, Deadline, Hedge, Policy, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { FakeHttpClient, Timeline } from "effect-resilience/testing"
import { inThree, retry } from "../../support/peer.js"

const URL = "http://llm.test/"
const BODY = { releaseAt: "body" }
const CUT = { networkError: "ECONNRESET" }
const EVENTS = { "content-type": "text/event-stream" }
const one = ConcurrencyLimit.make({ limit: 1, queue: 0 })
const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })

const setUp = (steps, stages, options) =>
  Effect.gen(function* () {
    const server = yield* FakeHttpClient.make(steps)
    const policy = yield* Policy.make(stages)
    const client = HttpClientPolicy.wrap(server.client, policy, options)
    /** What the policy does with one more call. */
    const next = Effect.match(policy(Effect.void), { onSuccess: () => "admitted", onFailure: (error) => error._tag })
    return { server, policy, client, next }
  })

const textOf = (request) => Stream.decodeText(HttpClientResponse.stream(request))

/** All that was delivered, and the error that followed. */
const read = (texts) =>
  Effect.suspend(() => {
    let text = ""
    return Effect.match(
      Stream.runForEach(texts, (each) => Effect.sync(() => (text += each))),
      { onSuccess: () => ({ text }), onFailure: (error) => ({ text, error }) }
    )
  })

const test = (name, make, body) =>
  it.scoped(name, () =>
    Effect.flatMap(make, (made) =>
      Effect.flatMap(Timeline.run(Effect.gen(() => body(made)) as Effect.Effect<void>), ({ exit }) => exit)
    )
  )

describe('releaseAt: "body"', () => {
  const slow = [{ chunks: ["a", "b", "c"], every: "1 second" }]

  test(
    "holds the permit to the body's end, past the timeouts",
    setUp(slow, [Timeout.make(500), one, Timeout.make(200)], BODY),
    function* ({ client, next }) {
      const reading = yield* Effect.fork(read(textOf(client.get(URL))))
      yield* Effect.sleep(3500)
      expect(yield* next).toBe("Overloaded")
      expect(yield* Fiber.join(reading)).toEqual({ text: "abc" })
      expect(yield* next).toBe("admitted")
    }
  )

  test(
    "is not the default, which frees the permit and times the body",
    setUp(slow, [Timeout.make(1500), breaker, one]),
    function* ({ client, next }) {
      const response = yield* client.get(URL)
      expect(yield* next).toBe("admitted")
      expect(yield* read(Stream.decodeText(response.stream))).toMatchObject({
        text: "a",
        error: { cause: { _tag: "TimedOut" } }
      })
      expect(yield* next).toBe("admitted")
    }
  )

  test(
    "counts a cut in mid-body, and does not retry it",
    setUp([{ chunks: ["a"], end: CUT }], [retry(), breaker], BODY),
    function* ({ client, next, server }) {
      expect(yield* read(textOf(client.get(URL)))).toMatchObject({
        text: "a",
        error: { cause: { code: "ECONNRESET" } }
      })
      expect([yield* next, yield* server.count]).toEqual(["BreakerOpen", 1])
    }
  )

  test(
    "counts a stall past idleTimeout",
    setUp([{ ...slow[0], end: "hang" }], [breaker], { ...BODY, idleTimeout: 1500 }),
    function* ({ client, next }) {
      expect(yield* read(textOf(client.get(URL)))).toMatchObject({
        text: "abc",
        error: { cause: { _tag: "TimedOut", limit: "read" } }
      })
      expect(yield* next).toBe("BreakerOpen")
    }
  )

  const leavings = {
    "stops early": (client) => Stream.runDrain(Stream.take(textOf(client.get(URL)), 1)),
    "is interrupted": (client) =>
      Effect.timeoutOption(
        Effect.flatMap(client.get(URL), (each) => each.text),
        5000
      ),
    "closes its scope": (client) => Effect.scoped(HttpClient.withScope(client).get(URL)),
    "runs out of its own time": (client) => Deadline.set(read(textOf(client.get(URL))), 5000),
    "never reads, after 30 seconds": (client) =>
      Effect.gen(function* () {
        const response = yield* client.get(URL)
        yield* Effect.sleep(30_001)
        expect((yield* Effect.flip(response.text)).message).toContain("nobody began to read")
      })
  }
  for (const [name, leave] of Object.entries(leavings)) {
    test(
      `frees the permit without blame if the caller ${name}`,
      setUp([{ chunks: ["a"], end: "hang" }], [breaker, one], BODY),
      function* ({ client, next }) {
        yield* leave(client)
        expect(yield* next).toBe("admitted")
      }
    )
  }

  const long = [{ chunks: Array(6).fill("x".repeat(100_000)) }]
  test(
    "does not take a slow reader for an idle server",
    setUp(long, [breaker, one], { ...BODY, idleTimeout: 100 }),
    function* ({ client, next }) {
      const slowly = Stream.tap(textOf(client.get(URL)), () => Effect.sleep("1 minute"))
      const reading = yield* Effect.fork(read(slowly))
      yield* Effect.sleep("90 seconds")
      expect(yield* next).toBe("Overloaded")
      expect((yield* Fiber.join(reading)).text).toHaveLength(600_000)
      expect(yield* next).toBe("admitted")
    }
  )

  const dropped = [{ status: 503, end: "hang" }, { body: "ok" }]
  test("frees the permit of a response that is retried", setUp(dropped, [retry(), one], BODY), function* ({ client }) {
    expect(yield* read(textOf(client.get(URL)))).toEqual({ text: "ok" })
  })

  const byHost = [
    ({ url }) => (url.includes("bad") ? { chunks: ["a"], every: 1, end: CUT } : { chunks: ["a"], every: 1 })
  ]
  const balanced = Effect.flatMap(Balancer.make({ endpoints: ["http://bad.test", "http://good.test"] }), (balancer) =>
    setUp(byHost, [], { ...BODY, balancer })
  )
  test("moves off an endpoint that cuts its bodies", balanced, function* ({ client }) {
    const results = yield* Effect.replicateEffect(read(textOf(client.get("/"))), 30)
    expect(results.filter(({ error }) => error).length).toBeLessThan(10)
  })
})

describe("firstChunk", () => {
  const good = { headers: EVENTS, chunks: ["data: 1\n\n", "data: 2\n\n"], every: 50 }
  const error = {
    headers: EVENTS,
    chunks: [": ping\n\n", "event: er", "ror\ndata: busy\n", "\n"],
    every: 1,
    end: "hang"
  }
  const options = { ...BODY, firstChunk: (text) => (text.includes("event: error") ? "transient" : undefined) }
  const bad = {
    "never comes": { end: "hang" },
    "is cut": { end: CUT },
    "is half an event and then cut": { headers: EVENTS, chunks: ["data: 1"], end: CUT },
    "is only a keep-alive": { headers: EVENTS, chunks: [": ping\n\n"], end: "hang" },
    "is an error, in pieces": error
  }
  for (const [name, reply] of Object.entries(bad)) {
    const made = setUp([reply, good], [retry(), one, Timeout.make(75)], options)
    test(`retries a 200 whose first chunk ${name}`, made, function* ({ client, next }) {
      expect(yield* read(textOf(client.get(URL)))).toEqual({ text: "data: 1\n\ndata: 2\n\n" })
      expect(yield* next).toBe("admitted")
    })
    test(`does not repeat a POST whose first chunk ${name}`, made, function* ({ client, server }) {
      yield* Effect.either(client.post(URL))
      expect(yield* server.count).toBe(1)
    })
  }

  test(
    "gives the last response whole when retries run out",
    setUp([{ ...error, end: undefined }], [retry()], options),
    function* ({ client, server }) {
      expect(yield* read(textOf(client.get(URL)))).toEqual({ text: error.chunks.join("") })
      expect(yield* server.count).toBe(3)
    }
  )

  const hedged = setUp(
    [{ end: "hang" }, good],
    [Hedge.make({ after: 100 }), ConcurrencyLimit.make({ limit: 2, queue: 0 })],
    { ...BODY, firstChunk: true }
  )
  test("hedges a late first chunk, and frees the loser", hedged, function* ({ client, policy }) {
    expect(yield* read(textOf(client.get(URL)))).toEqual({ text: "data: 1\n\ndata: 2\n\n" })
    yield* policy.run(Effect.void, { permits: 2 })
  })

  const late = setUp([{ chunks: ["a"], every: 500, end: "hang" }], [], { firstChunk: true, idleTimeout: 100 })
  test("starts idleTimeout after the first chunk", late, function* ({ client }) {
    expect(yield* read(textOf(client.get(URL)))).toMatchObject({ text: "a", error: { cause: { limit: "read" } } })
  })
})

describe.each(["plain", "wrapped"])("policy.stream round a %s client", (kind) => {
  const steps = [{ end: "hang" }, { chunks: ["a", "b", "c"], every: 60, end: CUT }]
  const stages = [retry(), Breaker.make({ consecutiveFailures: 2, openFor: "1 hour" }), one, Timeout.make(100)]
  test(
    "retries until the first chunk, and counts a later cut",
    setUp(steps, stages),
    function* ({ next, policy, server }) {
      const client = kind === "plain" ? server.client : HttpClientPolicy.wrap(server.client, yield* Policy.make([]))
      const { error, text } = yield* read(policy.stream(textOf(client.get(URL))))
      expect([text, inThree(error)._tag]).toEqual(["abc", "ResponseError"])
      expect([yield* next, yield* server.count]).toEqual(["BreakerOpen", 2])
    }
  )
})

it.scoped.each([{ releaseAt: "end" }, { idleTimeout: 0 }, { firstChunk: "yes" }])("refuses %j", (options) =>
  Effect.gen(function* () {
    const exit = yield* Effect.exit(setUp([200], [], options))
    expect(Exit.isFailure(exit) && Cause.pretty(exit.cause)).toContain(Object.keys(options)[0])
  })
)
