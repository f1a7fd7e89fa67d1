import { HttpRouter, HttpServer, HttpServerResponse } from "effect/http"
import { Effect, Layer } from "effect"
import { ConcurrencyLimit, Drain, Policy, RateLimit, Timeout } from "effect-resilience/v4"
import { HttpServerPolicy } from "effect-resilience/v4/http"

const search = HttpServerResponse.text("results")
const routes = HttpRouter.add("GET", "/search", search)

// #region smallest
class Admission extends Policy.Service<Admission>()("Admission", [
  Timeout.make("5 seconds"),
  RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 minute" }),
  ConcurrencyLimit.make({ limit: 64, queue: 128 })
]) {}

const admit = Effect.map(Admission, (policy) =>
  HttpServerPolicy.middleware(policy, { key: HttpServerPolicy.clientAddress({ trustedHops: 1 }) })
)

// It guards the routes that it is provided to, those of an `HttpApi` too.
const Admitted = Layer.unwrap(Effect.map(admit, (middleware) => HttpRouter.middleware(middleware).layer))

export const Server = HttpRouter.serve(Layer.provide(routes, Admitted)).pipe(Layer.provide(Admission.Default))
// #endregion

// #region drain
export const main = Effect.gen(function* () {
  const app = yield* HttpRouter.toHttpEffect(routes)
  yield* app.pipe(yield* admit, HttpServer.serveEffect())
  yield* Drain.onShutdown(yield* Admission, { timeout: "20 seconds" })
  return yield* Effect.never
})
// #endregion

// Every route of the router.
export const Everywhere = Layer.unwrap(
  Effect.map(admit, (middleware) => HttpRouter.middleware(middleware, { global: true }))
)

export const byPlan = Effect.map(Admission, (policy) =>
  HttpServerPolicy.middleware(policy, {
    key: (request) => request.headers["x-account-id"],
    cost: (request) => (request.url.startsWith("/export") ? 10 : 1),
    priority: (request) => (request.url.startsWith("/checkout") ? "critical" : "normal")
  })
)
