import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { startChain } from "./chain.js"

const REQUESTS = 200

it.scopedLive("through three retrying hops, only the one next to a dead dependency retries", () =>
  Effect.gen(function* () {
    // With no floor, a budget allows the same share at any rate, so the count holds on a slow machine too.
    const { load, request } = yield* startChain({ minPerSecond: 0, window: "1 hour" })
    yield* Effect.replicateEffect(request, REQUESTS, { concurrency: 10 })
    expect(load() / REQUESTS).toBeGreaterThan(1.05)
    expect(load() / REQUESTS).toBeLessThanOrEqual(1.1)
  })
)
