import { Effect } from "effect"
import { expect, it } from "vitest"
import { run } from "../../examples/mixed/services.js"

it("one deadline spans Express, Effect and Fastify, and a dead last hop gets at most 1.2 times the load", async () => {
  const { load, millisLeft } = await Effect.runPromise(Effect.scoped(run))
  expect(millisLeft.storefront).toBeLessThanOrEqual(10_000)
  expect(millisLeft.orders).toBeLessThanOrEqual(0.9 * millisLeft.storefront)
  expect(millisLeft.stock).toBeLessThanOrEqual(0.9 * millisLeft.orders)
  expect(millisLeft.stock).toBeGreaterThan(0)
  expect(load).toBeGreaterThan(1)
  expect(load).toBeLessThanOrEqual(1.2)
})
