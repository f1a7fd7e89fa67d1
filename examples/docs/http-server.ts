import { HttpApiBuilder, HttpLayerRouter, HttpRouter, HttpServer, HttpServerResponse } from "@effect/platform"
import { Effect, Layer } from "effect"
import { ConcurrencyLimit, Drain, Policy, RateLimit, Timeout } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"

const search = HttpServerResponse.text("results")
const router = HttpRouter.get(HttpRouter.empty, "/search", search)

// #region smallest
class Admission extends Policy.Service<Admission>()("Admission", [
  Timeout.make("5 seconds"),
  RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 minute" }),
  ConcurrencyLimit.make({ limit: 64, queue: 128 })
]) {}

const admit = Effect.map(Admission, (policy) =>
  HttpServerPolicy.middleware(policy, { key: HttpServerPolicy.clientAddress({ trustedHops: 1 }) })
)

export const Server = Layer.unwrapEffect(
  Effect.map(admit, (middleware) => router.pipe(middleware, HttpServer.serve()))
).pipe(Layer.provide(Admission.Default))
// #endregion

// #region drain
export const main = Effect.gen(function* () {
  yield* router.pipe(yield* admit, HttpServer.serveEffect())
  yield* Drain.onShutdown(yield* Admission, { timeout: "20 seconds" })
  return yield* Effect.never
})
// #endregion

// HttpRouter: the routes before `use`, and not the health check after it.
export const routes = Effect.map(admit, (middleware) =>
  router.pipe(HttpRouter.use(middleware), HttpRouter.get("/health", HttpServerResponse.empty()))
)

// HttpLayerRouter: the routes that it is provided to, or all of them.
const Admitted = Layer.unwrapEffect(Effect.map(admit, (middleware) => HttpLayerRouter.middleware(middleware).layer))
export const Search = HttpLayerRouter.add("GET", "/search", search).pipe(Layer.provide(Admitted))
export const Everywhere = Layer.unwrapEffect(
  Effect.map(admit, (middleware) => HttpLayerRouter.middleware(middleware, { global: true }))
)

// HttpApi: provide it to `HttpApiBuilder.serve()`.
export const ApiAdmission = HttpApiBuilder.middleware(admit)

export const byPlan = Effect.map(Admission, (policy) =>
  HttpServerPolicy.middleware(policy, {
    key: (request) => request.headers["x-account-id"],
    cost: (request) => (request.url.startsWith("/export") ? 10 : 1),
    priority: (request) => (request.url.startsWith("/checkout") ? "critical" : "normal")
  })
)
