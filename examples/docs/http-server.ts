import { HttpApi, HttpApiBuilder, HttpApiEndpoint, HttpApiGroup } from "@effect/platform"
import { HttpLayerRouter, HttpRouter, HttpServer, HttpServerResponse } from "@effect/platform"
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
  const policy = yield* Admission
  const ready = Effect.map(Drain.isDraining(policy), (stops) => HttpServerResponse.empty({ status: stops ? 503 : 200 }))
  const guard = HttpServerPolicy.middleware(policy, { skip: ({ url }) => url === "/ready" })
  yield* router.pipe(HttpRouter.get("/ready", ready), guard, HttpServer.serveEffect())
  yield* Drain.onShutdown(policy)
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

const api = HttpApi.make("shop").add(HttpApiGroup.make("all").add(HttpApiEndpoint.get("search", "/search")))
const Handlers = HttpApiBuilder.group(api, "all", (handlers) => handlers.handle("search", () => search))
const ApiLive = Layer.provide(HttpApiBuilder.api(api), Handlers)

// It guards every endpoint of the API.
export const ApiServer = HttpApiBuilder.serve().pipe(
  Layer.provide(HttpApiBuilder.middleware(admit)),
  Layer.provide(ApiLive),
  Layer.provide(Admission.Default)
)

const isPasswordRight = Effect.succeed<boolean>(false)

// #region habits
export const limitLogins = Effect.map(Admission, (policy) =>
  HttpServerPolicy.middleware(policy, {
    key: HttpServerPolicy.clientAddress(),
    skip: (request) => request.url === "/health",
    respond: (_refusal, _request, usual) => ({ body: { error: usual.detail } })
  })
)

export const login = Effect.gen(function* () {
  const quota = yield* HttpServerPolicy.quota
  if (!(yield* isPasswordRight)) return HttpServerResponse.text(`${quota.remaining} tries left`, { status: 401 })
  yield* quota.reset
  return HttpServerResponse.text("welcome")
})
// #endregion
