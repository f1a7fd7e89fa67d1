import { Effect } from "effect"
import { Timeout } from "effect-resilience"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/http"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import { FakeHttpClient } from "effect-resilience/testing"
import { expect, it, vi } from "vitest"

it("a misspelt option of a client or a middleware is named in a warning, and a right one is not", async () => {
  const policy = Effect.runSync(Timeout.make(1000))
  const promised = PromisePolicy.make(Timeout.make(1000))
  const { client } = await Effect.runPromise(FakeHttpClient.make([200]))
  const logged = vi.spyOn(console, "log").mockImplementation(() => {})
  try {
    HttpClientPolicy.wrap(client, policy, { releaseat: "body", reserve: 0.2 })
    HttpServerPolicy.middleware(policy, { retryafter: 5, rateLimitHeaders: false })
    promised.fetchWith({ idempotencykey: "given", fetch })
    Middleware.express(promised, { permit: () => 2, retryAfter: 5 })

    const warnings = () =>
      logged.mock.calls.flatMap(
        (words) => /(\w+) is an unknown option.* is (\w+)/.exec(words.join(" "))?.slice(1).join(" for ") ?? []
      )
    await promised.snapshot()
    await vi.waitFor(() =>
      expect(warnings()).toEqual([
        "releaseat for releaseAt",
        "retryafter for retryAfter",
        "idempotencykey for idempotencyKey",
        "permit for permits"
      ])
    )
  } finally {
    logged.mockRestore()
    await promised.dispose()
  }
})
