import { HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { expect, it } from "@effect/vitest"
import { Clock, Effect, Fiber, Logger, Random } from "effect"
import { Simulation } from "effect-resilience/testing"
import { byRoute } from "../../../examples/docs/routes.js"

const [TROUBLE_AT, END_AT] = [3000, 9000]

/** What `/reports` takes, in milliseconds, once its upstream is in trouble. */
const troubles = { freezes: (now) => END_AT - now, "turns fifty times slower": () => 1000 }

/** The statuses of the other routes' requests that arrive during the trouble. */
const otherStatuses = (trouble) =>
  Effect.gen(function* () {
    const guard = yield* byRoute
    const sent = []
    for (let now = 0; now < END_AT; now = yield* Clock.currentTimeMillis) {
      const route = ["reports", "reports", "orders", "users"][yield* Random.nextIntBetween(0, 4)]
      const millis = route === "reports" && now >= TROUBLE_AT ? trouble(now) : yield* Random.nextRange(5, 40)
      const request = HttpServerRequest.fromWeb(new Request(`http://localhost/${route}/${sent.length}`))
      const app = guard(Effect.as(Effect.sleep(millis), HttpServerResponse.empty()))
      const fiber = yield* Effect.fork(Effect.provideService(app, HttpServerRequest.HttpServerRequest, request))
      if (route !== "reports" && now >= TROUBLE_AT) sent.push(fiber)
      yield* Effect.sleep(yield* Random.nextRange(0, 30))
    }
    return (yield* Fiber.joinAll(sent)).map(({ status }) => status)
  }).pipe(Effect.scoped, Effect.provide(Logger.remove(Logger.defaultLogger)))

it.live.each(Object.keys(troubles).flatMap((name) => [1, 2].map((seed) => [name, seed])))(
  "the manual's server policy serves the other routes while one's upstream %s (seed %i)",
  ([name, seed]) =>
    Effect.map(Simulation.run(otherStatuses(troubles[name]), { seed }), (statuses) => {
      expect(statuses.length).toBeGreaterThan(150)
      expect(new Set(statuses)).toEqual(new Set([204]))
    })
)
