// #region contract
import { HttpClient } from "@effect/platform"
import { Rpc, RpcClient, RpcGroup } from "@effect/rpc"
import { Effect, Layer, Schema } from "effect"
import { Breaker, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { RpcClientPolicy, RpcServerPolicy } from "effect-resilience/rpc"

class NoSuchUser extends Schema.TaggedError<NoSuchUser>()("NoSuchUser", {}) {
  readonly transient = false // an answer: not retried, and not counted against the server
}

class Guard extends RpcServerPolicy.Tag<Guard>()("Guard") {}

class Users extends RpcGroup.make(
  Rpc.make("GetName", { payload: { id: Schema.String }, success: Schema.String, error: NoSuchUser }),
  Rpc.make("Invite", { payload: { email: Schema.String } })
).middleware(Guard) {}
// #endregion

class Admission extends Policy.Service<Admission>()("Admission", [
  Timeout.make("5 seconds"),
  RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 second" })
]) {}

// #region server
// Provide it to `RpcServer.layer(Users)`, beside the handlers.
export const GuardLive = Layer.effect(
  Guard,
  Effect.map(Admission, (policy) =>
    RpcServerPolicy.middleware(policy, {
      key: ({ headers }) => headers["x-tenant"],
      priority: RpcServerPolicy.callerPriority
    })
  )
).pipe(Layer.provide(Admission.Default))
// #endregion

class UsersPolicy extends Policy.Service<UsersPolicy>()("Users", [
  Timeout.make("3 seconds"),
  Retry.make({ times: 2 }),
  Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" })
]) {}

// #region client
export const program = Effect.gen(function* () {
  const client = yield* RpcClient.make(Users)
  const policy = yield* UsersPolicy

  yield* client.Invite({ email: "ada@example.com" }).pipe(RpcClientPolicy.wrap(policy, { repeatable: false }))

  return yield* client.GetName({ id: "1" }).pipe(
    RpcClientPolicy.wrap(policy, { repeatable: true }),
    Effect.catchTag("RateLimited", () => Effect.succeed("someone"))
  )
})
// #endregion

// #region http
export const Protocol = RpcClient.layerProtocolHttp({
  url: "http://users.internal/rpc",
  // The option's type allows no new error, though the protocol passes it on.
  transformClient: (http) => HttpClient.filterStatusOk(http) as typeof http
})
// #endregion
