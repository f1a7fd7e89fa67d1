import {
  FetchHttpClient,
  HttpApi,
  HttpApiBuilder,
  HttpApiClient,
  HttpApiEndpoint,
  HttpApiGroup,
  type HttpServerRequest,
  HttpServerResponse,
  OpenApi
} from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Context, Data, Effect, Layer, Schema } from "effect"
import { Breaker, ConcurrencyLimit, Policy, RateLimit, Timeout } from "effect-resilience"
import { HttpApiPolicy, HttpServerPolicy } from "effect-resilience/http"
import { bare, get, listen, open, untilLoad } from "./harness.js"

const ok = Effect.succeed(HttpServerResponse.text("ok"))
const oneAnHour = RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 hour" })
const key = (request: HttpServerRequest.HttpServerRequest) => request.headers["tenant"]

describe("a key that is an Effect", () => {
  class Unknown extends Data.TaggedError("Unknown") {}
  class Accounts extends Context.Tag("Accounts")<Accounts, ReadonlyMap<unknown, string>>() {}

  it.scopedLive("adds its errors and needs, and a failed look-up spends nothing", () =>
    Effect.gen(function* () {
      const guarded = HttpServerPolicy.middleware(yield* oneAnHour, {
        key: ({ headers }) =>
          Effect.flatMap(Effect.delay(Accounts, 1), (accounts) =>
            accounts.has(headers["token"]) ? Effect.succeed(accounts.get(headers["token"])) : new Unknown()
          )
      })(ok)
      const app = guarded.pipe(
        Effect.catchTag("Unknown", () => HttpServerResponse.empty({ status: 401 })),
        Effect.provideService(Accounts, new Map(Object.entries({ a1: "a", a2: "a", b1: "b" })))
      )
      const port = yield* listen(bare((same) => same, app))
      const answers = yield* Effect.forEach(["x", "x", "a1", "a2", "b1"], (token) => get(port, { token }))
      expect(answers.map(({ status }) => status)).toEqual([401, 401, 200, 429, 200])
    })
  )

  it.scopedLive("is not blamed on the caller when the look-up's own policy refuses", () =>
    Effect.gen(function* () {
      const lookups = yield* oneAnHour
      const guard = HttpServerPolicy.middleware(yield* Policy.make([]), { key: () => lookups(Effect.succeed("a")) })
      const port = yield* listen(bare((same) => same, guard(ok)))
      expect([(yield* get(port)).status, (yield* get(port)).status]).toEqual([200, 503])
    })
  )
})

describe("a tenant over its own concurrency", () => {
  for (const [perKey, keyOverloadStatus, status] of [
    [true, 429, 429],
    [true, undefined, 503],
    [false, 429, 503]
  ] as const) {
    it.scopedLive(`gets ${status} with perKey ${perKey} and keyOverloadStatus ${keyOverloadStatus}`, () =>
      Effect.gen(function* () {
        const policy = yield* ConcurrencyLimit.make({ limit: 1, perKey, maxWait: 5 })
        const guard = HttpServerPolicy.middleware(policy, { key, keyOverloadStatus, retryAfter: "3 seconds" })
        const port = yield* listen(bare(guard, Effect.never))
        open(port, { tenant: "a" })
        yield* untilLoad(policy, 1)
        expect(yield* get(port, { tenant: "a" })).toMatchObject({ status, headers: { "retry-after": "3" } })
      })
    )
  }
})

describe("with HttpApi", () => {
  const api = HttpApi.make("api")
    .add(HttpApiGroup.make("all").add(HttpApiEndpoint.get("root", "/").addSuccess(Schema.String)))
    .addError(HttpApiPolicy.Refusal)

  it("the refusals are in the OpenAPI document", () => {
    const { components, paths } = OpenApi.fromApi(api)
    const responses = paths["/"]!.get!.responses
    for (const status of [429, 503, 504]) {
      expect(Object.keys(responses[status]!.content!)).toEqual(["application/problem+json"])
    }
    expect(JSON.stringify([responses[429], components])).toContain('"required":["type","title","status","detail"]')
  })

  it.scopedLive("the derived client decodes each refusal", () =>
    Effect.gen(function* () {
      const errorUnder = (policy: Policy.Policy) =>
        Effect.gen(function* () {
          const group = HttpApiBuilder.group(api, "all", (handlers) => handlers.handle("root", () => Effect.never))
          const port = yield* HttpApiBuilder.serve().pipe(
            Layer.provide(HttpApiBuilder.middleware(HttpServerPolicy.middleware(policy))),
            Layer.provide(Layer.provide(HttpApiBuilder.api(api), group)),
            listen
          )
          const client = yield* HttpApiClient.make(api, { baseUrl: `http://127.0.0.1:${port}` })
          return yield* Effect.flip(client.all.root())
        })
      const limiter = yield* oneAnHour
      const breaker = yield* Breaker.make()
      yield* Effect.zip(limiter.take(), breaker.forceOpen)

      const errors = yield* Effect.forEach([limiter, breaker, yield* Timeout.make(5)], errorUnder)
      expect(errors.map(({ _tag }) => _tag)).toEqual(["TooManyRequests", "ServiceUnavailable", "GatewayTimeout"])
      expect(errors[0]).toBeInstanceOf(HttpApiPolicy.TooManyRequests)
      expect(errors[0]!.message).toBe("The rate limit is spent.")
    }).pipe(Effect.provide(FetchHttpClient.layer))
  )
})
