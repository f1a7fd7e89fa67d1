import { HttpRouter, HttpServer, HttpServerResponse } from "effect/http"
import { HttpApi, HttpApiBuilder, HttpApiEndpoint, HttpApiGroup } from "effect/http-api"
import { Effect, Layer } from "effect"
import { ConcurrencyLimit, Drain, Policy, RateLimit, Timeout } from "effect-resilience/v4"
import { HttpServerPolicy } from "effect-resilience/v4/http"

const search = HttpServerResponse.text("results")
const routes = HttpRouter.add("GET", "/search", search)

class Admission extends Policy.Service<Admission>()("Admission", [
  Timeout.make("5 seconds"),
  RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 minute" }),
  ConcurrencyLimit.make({ limit: 64, queue: 128 })
]) {}

const admit = Effect.map(Admission, (policy) =>
  HttpServerPolicy.middleware(policy, { key: HttpServerPolicy.clientAddress({ trustedHops: 1 }) })
)

// #region smallest
// It guards the routes that it is provided to.
const Admitted = Layer.unwrap(Effect.map(admit, (middleware) => HttpRouter.middleware(middleware).layer))

export const Server = HttpRouter.serve(Layer.provide(routes, Admitted)).pipe(Layer.provide(Admission.Default))
// #endregion

// #region drain
export const main = Effect.gen(function* () {
  const policy = yield* Admission
  const ready = Effect.map(Drain.isDraining(policy), (stops) => HttpServerResponse.empty({ status: stops ? 503 : 200 }))
  const guard = HttpServerPolicy.middleware(policy, { skip: ({ url }) => url === "/ready" })
  const app = yield* HttpRouter.toHttpEffect(Layer.merge(routes, HttpRouter.add("GET", "/ready", ready)))
  yield* app.pipe(guard, HttpServer.serveEffect())
  yield* Drain.onShutdown(policy)
  return yield* Effect.never
})
// #endregion

const api = HttpApi.make("shop").add(HttpApiGroup.make("all").add(HttpApiEndpoint.get("search", "/search")))
const Handlers = HttpApiBuilder.group(api, "all", (handlers) => handlers.handle("search", () => Effect.succeed(search)))
const ApiLive = Layer.provide(HttpApiBuilder.layer(api), Handlers)

// Without `global`, it would guard only the routes that it is provided to.
const Guard = Layer.unwrap(Effect.map(admit, (middleware) => HttpRouter.middleware(middleware, { global: true })))

export const ApiServer = HttpRouter.serve(Layer.merge(ApiLive, Guard)).pipe(Layer.provide(Admission.Default))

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
