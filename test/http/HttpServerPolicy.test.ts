import { HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Data, Effect, Stream } from "effect"
import { Backoff, ConcurrencyLimit, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { isEffect4 } from "../support/major.js"
import { get, listen, manualTime, mounts, open, routed, until, untilLoad } from "./server/harness.js"

const ok = HttpServerResponse.text("ok")
const hourly = (limit: number) => RateLimit.make({ algorithm: "token-bucket", limit, per: "1 hour" })

class Down extends Data.TaggedError("Down") {
  readonly transient = true
}

/** A handler that waits until it is let go, and counts what happens to it. */
const gated = () => {
  const gate = Effect.unsafeMakeLatch()
  const seen = { started: 0, interrupted: 0, finished: 0 }
  const handler = Effect.sync(() => seen.started++).pipe(
    Effect.zipRight(gate.await),
    Effect.tap(Effect.sync(() => seen.finished++)),
    Effect.onInterrupt(() => Effect.sync(() => seen.interrupted++)),
    Effect.as(ok)
  )
  return { gate, handler, seen }
}

describe.each(Object.entries(mounts))("the middleware %s", (place, mount) => {
  it.scopedLive("answers a spent rate limit with a 429 problem, and advertises the limit on successes too", () =>
    Effect.gen(function* () {
      const port = yield* listen(mount(HttpServerPolicy.middleware(yield* hourly(1)), ok))
      expect(yield* get(port)).toMatchObject({
        status: 200,
        body: "ok",
        headers: { ratelimit: '"default";r=0;t=3600', "ratelimit-policy": '"default";q=1;w=3600' }
      })
      const { body, headers, status } = yield* get(port)
      expect(status).toBe(429)
      expect(headers["content-type"]).toBe("application/problem+json")
      expect(JSON.parse(body)).toMatchObject({ type: "about:blank", title: "Too Many Requests", status: 429 })
      expect(headers["retry-after"]).toBe(String(Math.ceil(Number(headers["retry-after-ms"]) / 1000)))
      expect(Number(headers["retry-after"])).toBeGreaterThan(3400)
      expect(headers.ratelimit).toMatch(/^"default";r=0;t=\d+$/)
    })
  )

  it.scopedLive("answers 503 while every permit is taken", () =>
    Effect.gen(function* () {
      const { gate, handler, seen } = gated()
      const port = yield* listen(
        mount(HttpServerPolicy.middleware(yield* ConcurrencyLimit.make({ limit: 1 })), handler)
      )
      const first = open(port)
      yield* until(() => seen.started === 1)
      expect(yield* get(port)).toMatchObject({ status: 503, headers: { "retry-after": "1" } })
      yield* gate.open
      expect((yield* first.answer).status).toBe(200)
      expect((yield* get(port)).status).toBe(200)
    })
  )

  it.scopedLive("interrupts the handler and answers 504 at its own timeout, however long the caller would wait", () =>
    Effect.gen(function* () {
      const { handler, seen } = gated()
      const time = yield* manualTime
      const port = yield* time.provide(listen(mount(HttpServerPolicy.middleware(yield* Timeout.make(200)), handler)))
      const request = open(port, { "x-request-timeout-ms": "3600000" })
      yield* until(() => seen.started === 1)
      yield* time.adjust(200)
      const { body, status } = yield* request.answer
      expect([status, JSON.parse(body).status]).toEqual([504, 504])
      expect(seen.interrupted).toBe(1)
    })
  )

  it.scopedLive("keeps the caller's deadline even when the policy has no timeout", () =>
    Effect.gen(function* () {
      const { handler, seen } = gated()
      const time = yield* manualTime
      const port = yield* time.provide(listen(mount(HttpServerPolicy.middleware(yield* Policy.make([])), handler)))
      const request = open(port, { "grpc-timeout": "100m" })
      yield* until(() => seen.started === 1)
      yield* time.adjust(100)
      expect((yield* request.answer).status).toBe(504)
      expect(seen.interrupted).toBe(1)
    })
  )

  for (const [name, outer] of [
    ["under a timeout", [Timeout.make("1 hour")]],
    ["with no deadline", []]
  ] as const) {
    it.scopedLive(`frees the queue place and the permit of a client that leaves, ${name}`, () =>
      Effect.gen(function* () {
        const { gate, handler, seen } = gated()
        const policy = yield* Policy.make([...outer, ConcurrencyLimit.make({ limit: 1, queue: 1 })])
        const port = yield* listen(mount(HttpServerPolicy.middleware(policy), handler))
        const running = open(port)
        yield* untilLoad(policy, 1)
        const queued = open(port)
        yield* untilLoad(policy, 1, 1)
        yield* queued.leave
        yield* untilLoad(policy, 1, 0)
        yield* running.leave
        yield* untilLoad(policy, 0)
        expect(seen).toEqual({ started: 1, interrupted: 1, finished: 0 })
        yield* gate.open
        expect((yield* get(port)).status).toBe(200)
      })
    )
  }

  it.scopedLive("holds the permit of a streamed response until it ends or its client leaves, past the timeout", () =>
    Effect.gen(function* () {
      const gate = Effect.unsafeMakeLatch()
      const body = Stream.concat(Stream.make("a"), Stream.fromEffect(Effect.as(gate.await, "b")))
      const policy = yield* Policy.make([ConcurrencyLimit.make({ limit: 1 }), Timeout.make(300)])
      const handler = HttpServerResponse.stream(Stream.encodeText(body))
      const time = yield* manualTime
      const port = yield* time.provide(listen(mount(HttpServerPolicy.middleware(policy), handler)))

      const leaving = open(port)
      yield* leaving.head
      expect((yield* get(port)).status).toBe(503)
      yield* leaving.leave
      yield* untilLoad(policy, 0)

      const staying = open(port)
      yield* staying.head
      yield* time.adjust(350)
      expect((yield* get(port)).status).toBe(503)
      yield* gate.open
      expect((yield* staying.answer).body).toBe("ab")
      yield* untilLoad(policy, 0)
    })
  )

  it.scopedLive("does not pass a downstream rate limit off as the caller's", () =>
    Effect.gen(function* () {
      const downstream = yield* hourly(1)
      // Effect 4's HttpApi hides a failure that its endpoint does not declare.
      const handler = isEffect4 && place === "around an HttpApi" ? Effect.orDie(downstream(ok)) : downstream(ok)
      const port = yield* listen(mount(HttpServerPolicy.middleware(yield* hourly(10)), handler))
      yield* get(port)
      const { headers, status } = yield* get(port)
      expect(status).toBe(503)
      expect(headers.ratelimit).toMatch(/^"default";r=8;/)
    })
  )

  it.scopedLive("says x-should-retry: false when the handler's own retries gave up, and only then", () =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times: 1, backoff: Backoff.fixed(0) })
      const handler = Effect.flatMap(HttpServerRequest.HttpServerRequest, ({ headers }) => {
        const failing = headers.retried === "yes" ? retry(Effect.fail(new Down())) : Effect.fail(new Down())
        const status = Number(headers.status)
        return status > 0 ? Effect.orElseSucceed(failing, () => HttpServerResponse.empty({ status })) : failing
      })
      const port = yield* listen(mount(HttpServerPolicy.middleware(yield* Timeout.make("1 hour")), handler))
      const ask = (headers: Record<string, string>) =>
        Effect.map(get(port, headers), (answer) => [answer.status, answer.headers["x-should-retry"]])
      expect(yield* ask({ retried: "yes" })).toEqual([500, "false"])
      expect(yield* ask({ retried: "yes", status: "502" })).toEqual([502, "false"])
      expect(yield* ask({ retried: "yes", status: "200" })).toEqual([200, undefined])
      expect(yield* ask({ retried: "no" })).toEqual([500, undefined])
    })
  )
})

describe.each(Object.entries(routed))("an uninterruptible route, with the middleware %s", (_, mount) => {
  const route = { uninterruptible: true }

  it.scopedLive("runs to its end past the deadline, and its answer is sent", () =>
    Effect.gen(function* () {
      const { gate, handler, seen } = gated()
      const time = yield* manualTime
      const middleware = HttpServerPolicy.middleware(yield* Timeout.make(300))
      const request = open(yield* time.provide(listen(mount(middleware, handler, route))))
      yield* until(() => seen.started === 1)
      yield* Effect.zipRight(time.adjust(400), gate.open)
      expect(yield* request.answer).toMatchObject({ status: 200, body: "ok" })
    })
  )

  for (const layers of [1, 2]) {
    it.scopedLive(`keeps its permit to its end when its client leaves, under ${layers} of them`, () =>
      Effect.gen(function* () {
        const { gate, handler, seen } = gated()
        const policy = yield* ConcurrencyLimit.make({ limit: 1, queue: 1 })
        const outer = HttpServerPolicy.middleware(policy)
        const inner = HttpServerPolicy.middleware(yield* Timeout.make("1 hour"))
        const port = yield* listen(mount((app) => outer(layers === 1 ? app : inner(app)), handler, route))
        const running = open(port)
        yield* until(() => seen.started === 1)
        yield* running.leave
        // A request that only waits for the route may still leave.
        const queued = open(port)
        yield* untilLoad(policy, 1, 1)
        yield* queued.leave
        yield* untilLoad(policy, 1, 0)
        yield* gate.open
        yield* untilLoad(policy, 0)
        expect(seen).toEqual({ started: 1, interrupted: 0, finished: 1 })
      })
    )
  }
})
