import { HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect } from "effect"
import { Drain, Policy, RateLimit } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { HttpServerPolicy } from "effect-resilience/http"
import { metricOf } from "../../config/support.js"
import { bare, get, type Handler, listen } from "./harness.js"

const hourly = (limit: number, options = {}) => RateLimit.make({ limit, per: "1 hour", ...options })
const ok = Effect.succeed(HttpServerResponse.text("ok"))
const key = (request) => request.headers["x-tenant"]

const start = (policy, options, handler: Handler = ok) =>
  Effect.map(listen(bare(HttpServerPolicy.middleware(policy, options), handler)), (port) => {
    const send = (path = "/", tenant = "a") => get(port, { "x-tenant": tenant }, { path })
    const statuses = (...paths: Array<string>) =>
      Effect.forEach(paths, (path) => Effect.map(send(path), (it) => it.status))
    return { send, statuses }
  })

it.scopedLive("a skipped request is counted, and not charged or refused, even in a drain", () =>
  Effect.gen(function* () {
    const policy = yield* Policy.make([hourly(1)], { name: "skipping" })
    const { send, statuses } = yield* start(policy, { skip: ({ url }) => url === "/health" })
    expect(yield* statuses("/health", "/", "/", "/health")).toEqual([200, 200, 429, 200])
    yield* Drain.run(policy, { delay: 0, linger: 0 })
    expect(yield* statuses("/", "/health")).toEqual([503, 200])
    expect((yield* send("/health")).headers.ratelimit).toBeUndefined()
    expect(metricOf("skipping", "skipped_total")).toEqual({ server: 4 })
    expect(metricOf("skipping", "refusals_total")).toMatchObject({ "server Overloaded": 1 })
  })
)

describe("respond", () => {
  const refusalWith = (respond) =>
    Effect.gen(function* () {
      const { send } = yield* start(yield* hourly(1), { respond })
      yield* send()
      return yield* send("/second")
    })

  it.scopedLive.each([
    ["a response", ({ _tag }, { url }) => HttpServerResponse.text(`"${_tag} ${url}"`)],
    ["an Effect", ({ _tag }, { url }) => HttpServerResponse.json(`${_tag} ${url}`)],
    ["parts", ({ _tag }, { url }) => ({ body: `"${_tag} ${url}"` })]
  ])("may give %s, which keeps the status and the advice", ([, respond]) =>
    Effect.gen(function* () {
      const { body, headers, status } = yield* refusalWith(respond)
      expect([status, body, headers["retry-after"]]).toEqual([429, '"RateLimited /second"', expect.any(String)])
      expect([headers.ratelimit, headers["content-type"]]).toEqual([
        expect.stringContaining("r=0"),
        expect.not.stringContaining("problem")
      ])
    })
  )

  it.scopedLive("may choose the status", () =>
    Effect.gen(function* () {
      expect((yield* refusalWith(() => HttpServerResponse.empty({ status: 420 }))).status).toBe(420)
      expect((yield* refusalWith(() => ({ status: 200 }))).status).toBe(200)
    })
  )

  it.scopedLive.each([
    [() => undefined],
    [() => JSON.parse("")],
    [() => Effect.fail("no")],
    [() => ({ error: "no" })],
    [() => new Response()]
  ])("leaves the usual response if it gives none: %s", ([respond]) =>
    Effect.map(refusalWith(respond), ({ body }) => expect(JSON.parse(body).status).toBe(429))
  )

  it.scopedLive("also answers a refusal that the handler met, which is not the client's fault", () =>
    Effect.gen(function* () {
      const inner = yield* hourly(1)
      const respond = (_refusal, _request, usual) => ({ body: usual })
      const { send } = yield* start(yield* Policy.make([]), { respond }, inner.run(ok, { cost: 2 }))
      const { body, status } = yield* send()
      expect([status, JSON.parse(body).status]).toEqual([503, 503])
    })
  )
})

describe("quota", () => {
  /** The path says what to do with the quota. */
  const handler = Effect.gen(function* () {
    const { url } = yield* HttpServerRequest.HttpServerRequest
    const quota = yield* HttpServerPolicy.quota
    if (url === "/refund") yield* Effect.zipRight(quota.refund, quota.refund)
    if (url === "/reset") yield* quota.reset
    return HttpServerResponse.text(
      `${quota.remaining} of ${quota.limit}, ${Math.ceil(Duration.toMillis(quota.resetAfter) / 3.6e6)}h`
    )
  })

  it.scopedLive("shows the tightest limit, and refunds a request once", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([hourly(9), hourly(3), hourly(50, { unit: "tokens" })])
      const { send, statuses } = yield* start(policy, { key, costs: () => ({ tokens: 15 }) }, handler)
      expect((yield* send()).body).toBe("2 of 3, 1h")
      expect(yield* statuses("/refund", "/refund", "/refund", "/", "/", "/")).toEqual([200, 200, 200, 200, 200, 429])
    })
  )

  it.scopedLive("resets its own key, and neither a shared limit nor an outer middleware's", () =>
    Effect.gen(function* () {
      const inner = HttpServerPolicy.middleware(yield* Policy.make([hourly(2), hourly(6, { perKey: false })]), { key })
      const { send, statuses } = yield* start(yield* hourly(20), { key }, inner(handler))
      expect((yield* send("/", "b")).body).toBe("1 of 2, 1h")
      expect(yield* statuses("/", "/reset", "/")).toEqual([200, 200, 200])
      expect((yield* send("/", "b")).body).toBe("0 of 2, 1h")
      const { headers } = yield* send()
      for (const left of ['"6-in-3600s";r=0', '"20-in-3600s";r=16']) expect(headers.ratelimit).toContain(left)
    })
  )

  it.scopedLive("refunds and resets a limit in shadow, which then reports what enforcing it would do", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Policy.shadow(hourly(2))], { name: "shadowed logins" })
      const { statuses } = yield* start(policy, { key }, handler)
      const paths = ["/refund", "/refund", "/refund", "/", "/reset", "/", "/", "/"]
      expect(yield* statuses(...paths)).toEqual(paths.map(() => 200))
      expect(metricOf("shadowed logins", "refusals_total")).toMatchObject({ "rate-limit RateLimited true": 1 })
    })
  )

  it.scopedLive("is unlimited without a rate limit", () =>
    Effect.gen(function* () {
      const { send } = yield* start(yield* Policy.make([]), {}, handler)
      expect((yield* send("/reset")).body).toBe("Infinity of Infinity, 0h")
    })
  )
})

it.scopedLive("a configured policy brings its server block and its drain", () =>
  Effect.gen(function* () {
    const policy = yield* Policies.policy("api")
    const { send } = yield* start(policy, {})
    const answers = yield* Effect.forEach("aba", (tenant) => send("/", tenant))
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 429])
    expect(answers[0]!.headers["x-ratelimit-limit"]).toBe("1")
    expect(yield* Drain.run(policy, { delay: "1 hour", linger: "1 hour" })).toEqual({ cut: 0 })
  }).pipe(
    Effect.provide(
      Policies.layer(`
services:
  api:
    rate_limit: { limit: 1, per: 1h }
    server: { key: { header: X-Tenant }, rate_limit_headers: x-ratelimit, drain: { delay: 0s, linger: 0s } }`)
    )
  )
)

const withFile = (server) => Policies.layer({ services: { api: { rate_limit: { limit: 1, per: "1h" }, server } } })

it.scopedLive("a file's skip lists exact paths and addresses, beside the skip in code", () =>
  Effect.gen(function* () {
    const skip = ({ url }) => Effect.succeed(url === "/own")
    const port = yield* listen(bare(HttpServerPolicy.middleware(yield* Policies.policy("api"), { skip }), ok))
    const statusOf = ([path, from]) =>
      Effect.map(get(port, { "x-forwarded-for": from ?? "192.0.2.1" }, { path }), ({ status }) => status)
    expect(yield* statusOf(["/"])).toBe(200)
    const listed = [["/up"], ["/up?a=1"], ["/own"], ["/", "10.1.2.3"], ["/", "::ffff:10.0.0.1"], ["/", "2001:db8::7"]]
    const others = [["/up/"], ["/a?/up"], ["/up/../a"], ["/", "10.1.2.3, 192.0.2.1"], ["/", "2001:db8::8"], ["/", "?"]]
    expect(yield* Effect.forEach(listed, statusOf)).toEqual(listed.map(() => 200))
    expect(yield* Effect.forEach(others, statusOf)).toEqual(others.map(() => 429))
  }).pipe(
    Effect.provide(withFile({ trusted_hops: 1, skip: { paths: ["/up"], addresses: ["10.0.0.0/8", "2001:db8::7"] } }))
  )
)

it.effect.each([
  ["addresses", "10.1"],
  ["addresses", "10.0.0.0/33"],
  ["addresses", "localhost"],
  ["paths", "/static/*"]
])("a file's skip.%s cannot hold %s", ([name, text]) =>
  Effect.map(Effect.flip(Effect.provide(Effect.void, withFile({ skip: { [name]: [text] } }))), ({ message }) => {
    expect(message).toContain(`skip.${name}`)
    expect(message).toContain(text)
  })
)
