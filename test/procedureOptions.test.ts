import { Rpc, RpcGroup, RpcTest } from "@effect/rpc"
import { expect, it } from "@effect/vitest"
import { status } from "@grpc/grpc-js"
import { Effect, Layer, Schema } from "effect"
import { RateLimit } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { GrpcError, GrpcServerPolicy } from "effect-resilience/grpc"
import { RpcServerPolicy } from "effect-resilience/rpc"
import { guardedServer, plainCall } from "./grpc/support.js"

class SlowDown extends Schema.TaggedError()("SlowDown", {}) {}
class Guard extends RpcServerPolicy.Tag()("Guard") {}
const Calls = RpcGroup.make(
  Rpc.make("Ask", { payload: { kind: Schema.String }, success: Schema.String, error: SlowDown })
).middleware(Guard)

const twice = RateLimit.make({ limit: 2, per: "1 hour" })
const KINDS = ["refund", "plain", "reset", "plain", "plain", "plain", "skip"]
const ANSWERS = ["1", "1", "0", "1", "0", "slow down", "Infinity"]

const handle = (quota, kind) =>
  Effect.flatMap(quota, (found) => Effect.as(found[kind] ?? Effect.void, `${found.remaining}`))

it.scoped("an RPC server has skip, respond and quota", () =>
  Effect.gen(function* () {
    const options = { key: () => "a", skip: ({ payload }) => payload.kind === "skip", respond: () => new SlowDown() }
    const client = yield* Effect.provide(RpcTest.makeClient(Calls), [
      Calls.toLayer({ Ask: ({ kind }) => handle(RpcServerPolicy.quota, kind) }),
      Layer.succeed(Guard, RpcServerPolicy.middleware(yield* twice, options))
    ])
    const ask = (kind) => Effect.catchTag(client.Ask({ kind }), "SlowDown", () => Effect.succeed("slow down"))
    expect(yield* Effect.forEach(KINDS, ask)).toEqual(ANSWERS)
  })
)

it.scopedLive("a gRPC server has skip, respond and quota", () =>
  Effect.gen(function* () {
    const client = yield* guardedServer(yield* twice, ({ request }) => handle(GrpcServerPolicy.quota, request.kind), {
      key: () => "a",
      skip: ({ request }) => request.kind === "skip",
      respond: () => new GrpcError.GrpcError({ code: status.ABORTED, details: "slow down" })
    })
    const answers = yield* Effect.forEach(KINDS, (kind) => plainCall(client, { request: { kind } }))
    expect(answers.map((each) => each.details ?? each)).toEqual(ANSWERS)
    expect([answers[5].code, answers[5].metadata.get("x-request-outcome")]).toEqual([status.ABORTED, ["refused"]])
  })
)

it.scopedLive("a file's address key applies in gRPC, and is an error in RPC, whose requests have none", () =>
  Effect.gen(function* () {
    const policy = yield* Policies.policy("api")
    expect(() => RpcServerPolicy.middleware(policy)).toThrow(/server\.key.*no address/)
    const client = yield* guardedServer(policy, () => Effect.succeed("ok"))
    const from = (address) => plainCall(client, { metadata: address === "peer" ? {} : { "x-forwarded-for": address } })
    const answers = yield* Effect.forEach(["peer", "10.0.0.1", "127.0.0.1"], from)
    expect(answers.map((each) => each.code ?? each)).toEqual(["ok", "ok", status.RESOURCE_EXHAUSTED])
  }).pipe(
    Effect.provide(
      Policies.layer({
        services: { api: { rate_limit: { limit: 1, per: "1h" }, server: { key: "address", trusted_hops: 1 } } }
      })
    )
  )
)

it.scopedLive("a file's skip names procedures", () =>
  Effect.gen(function* () {
    const policy = yield* Policies.policy("api")
    const grpc = yield* guardedServer(policy, () => Effect.succeed("ok"))
    const rpc = yield* Effect.provide(RpcTest.makeClient(Calls), [
      Calls.toLayer({ Ask: () => Effect.succeed("ok") }),
      Layer.succeed(Guard, RpcServerPolicy.middleware(policy))
    ])
    yield* policy(Effect.void)
    expect([yield* plainCall(grpc), yield* rpc.Ask({ kind: "" })]).toEqual(["ok", "ok"])
  }).pipe(
    Effect.provide(
      Policies.layer({
        services: {
          api: { rate_limit: { limit: 1, per: "1h" }, server: { skip: { paths: ["/test.Echo/Say", "Ask"] } } }
        }
      })
    )
  )
)
