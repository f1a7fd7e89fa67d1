// A program in Effect 4's idiom, which is type-checked and run. It needs no package but `effect`.
import { type Config, Effect, Fiber, Layer, Option, Schedule, Schema, type Scope, Stream } from "effect"
import { Auto, Backoff, Deadline, Errors, Policy, RateLimit, Retry, Timeout } from "effect-resilience/v4"
import { Policies } from "effect-resilience/v4/config"
import { HttpApiPolicy, HttpClientPolicy, HttpServerPolicy } from "effect-resilience/v4/http"
import { PromisePolicy } from "effect-resilience/v4/promise"
import { RpcClientPolicy, RpcServerPolicy } from "effect-resilience/v4/rpc"
import { type Chaos, FakeHttpClient, Simulation } from "effect-resilience/v4/testing"
import { FetchHttpClient, HttpClient, type HttpClientError, HttpRouter, HttpServer } from "effect/http"
import { HttpApi, HttpApiBuilder, HttpApiClient, HttpApiEndpoint, HttpApiGroup } from "effect/http-api"
import { Rpc, RpcGroup, RpcTest } from "effect/rpc"
import { TestClock } from "effect/testing"

type Same<A, B> = 0 extends 1 & A ? false : [A, B] extends [B, A] ? true : false
const same = <_ extends true>() => {}

class Bank extends Policy.Service<Bank>()("Bank", [
  Timeout.make({ minutes: 1 }),
  Retry.make({ times: 5, backoff: Schedule.max([Backoff.fixed("10 seconds"), Schedule.recurs(2)]) })
]) {}

const third = Effect.filterOrFail(
  Retry.attempt,
  (n) => n === 3,
  () => ({ transient: true })
)
const retried = Bank.run(third)
same<Same<Effect.Error<typeof retried>, { transient: boolean } | Errors.TimedOut>>()
same<Same<Effect.Services<typeof retried>, Bank>>()

const onTestClock = Effect.gen(function* () {
  const fiber = yield* Effect.forkChild(retried)
  yield* TestClock.adjust("20 seconds")
  return `attempt ${yield* Fiber.join(fiber)}`
}).pipe(Effect.provide([Bank.Default, TestClock.layer()]))

class Feed extends Policy.Service<Feed>()("Feed", [Auto.make({ timeout: "1 minute" })]) {}
type Refused = Errors.TimedOut | Errors.Overloaded | Errors.BreakerOpen
const elements = Feed.stream(Stream.make(1, 2))
const resource = Feed.scoped(Effect.void)
same<Same<Stream.Error<typeof elements>, Refused>>()
same<Same<Effect.Services<typeof resource>, Feed | Scope.Scope>>()
same<Same<typeof Feed.Default, Layer.Layer<Feed>>>()
same<Same<Effect.Error<ReturnType<typeof Chaos.fromConfig>>, Config.ConfigError>>()
const streamed = Effect.provide(Effect.andThen(resource, Stream.runCollect(elements)), Feed.Default)

const decoded = Effect.gen(function* () {
  const json = Schema.fromJsonString(Schema.toCodecJson(Errors.TimedOut))
  const error = yield* Effect.flip((yield* Timeout.make(1))(Effect.never))
  const copy = yield* Schema.decodeEffect(json)(yield* Schema.encodeEffect(json)(error))
  return copy.message === "unnamed: the overall timeout of 1ms ran out"
})

const promises = PromisePolicy.make(Policy.make([]))
const throughPromise = Effect.promise(() => promises.execute(() => Effect.runPromise(Deadline.remaining))).pipe(
  Deadline.set("1 minute"),
  Effect.map(Option.isSome)
)

const configured = Effect.gen(function* () {
  const policy = yield* Policies.policy("bank")
  return (yield* Simulation.run(Effect.flip(policy(Effect.never)), { seed: 1 }))._tag
}).pipe(Effect.provide(Policies.layer("services: { bank: { overall_timeout: 1m } }")))

const client = Effect.gen(function* () {
  const server = yield* FakeHttpClient.make([{ status: 503 }, { status: 200 }])
  const policy = yield* Policy.make([Timeout.make("1 minute"), Retry.make({ times: 1, backoff: Backoff.fixed(1) })])
  const get = HttpClientPolicy.wrap(server.client, policy).get("http://bank.test/")
  same<Same<Effect.Error<typeof get>, HttpClientError.HttpClientError | Errors.TimedOut>>()
  return (yield* get).status
})

const once = RateLimit.make({ algorithm: "fixed-window", limit: 1, per: "1000 days" })

const Api = HttpApi.make("shop").add(
  HttpApiGroup.make("orders").add(
    HttpApiEndpoint.get("list", "/", { success: Schema.String, error: HttpApiPolicy.Refusal }),
    HttpApiEndpoint.get("late", "/late", { error: HttpApiPolicy.Refusal })
  )
)
const served = Effect.gen(function* () {
  const downstream = yield* Timeout.make(1)
  const orders = HttpApiBuilder.group(Api, "orders", (handlers) =>
    handlers.handle("list", () => Effect.succeed("listed")).handle("late", () => Effect.orDie(downstream(Effect.never)))
  )
  const guard = HttpRouter.middleware(HttpServerPolicy.middleware(yield* once, { key: ({ url }) => url })).layer
  const routes = HttpApiBuilder.layer(Api).pipe(Layer.provide([orders, guard, HttpServer.layerServices]))
  const { dispose, handler } = HttpRouter.toWebHandler(routes, { disableLogger: true })
  yield* Effect.addFinalizer(() => Effect.promise(dispose))
  return yield* Effect.gen(function* () {
    const api = yield* HttpApiClient.makeWith(Api, {
      httpClient: yield* HttpClient.HttpClient,
      baseUrl: "http://shop.test"
    })
    const late = yield* Effect.flip(api.orders.late())
    return `${yield* api.orders.list()} ${(yield* Effect.flip(api.orders.list()))._tag} ${late._tag}`
  }).pipe(
    Effect.provide(FetchHttpClient.layer),
    Effect.provideService(FetchHttpClient.Fetch, (url, init) => handler(new Request(url, init)))
  )
})

class Guard extends RpcServerPolicy.Tag<Guard>()("Guard") {}
const Echo = RpcGroup.make(Rpc.make("Echo", { success: Schema.String })).middleware(Guard)
const called = Effect.gen(function* () {
  const echo = yield* RpcTest.makeClient(Echo)
  const call = RpcClientPolicy.wrap(yield* Policy.make([]))(echo.Echo())
  return `${yield* call} ${(yield* Effect.flip(call))._tag}`
}).pipe(
  Effect.provide([
    Echo.toLayer({ Echo: () => Effect.succeed("echo") }),
    Layer.effect(
      Guard,
      Effect.map(once, (policy) => RpcServerPolicy.middleware(policy))
    ),
    RpcClientPolicy.layer(Guard)
  ])
)

const results = await Effect.runPromise(
  Effect.scoped(Effect.all([onTestClock, streamed, decoded, throughPromise, configured, client, served, called]))
)
console.log(results.join("; "))
