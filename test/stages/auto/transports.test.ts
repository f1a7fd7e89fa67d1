import { Rpc, RpcGroup, RpcTest } from "@effect/rpc"
import { describe, expect, it } from "@effect/vitest"
import { status } from "@grpc/grpc-js"
import { Chunk, Effect, Schema, Stream } from "effect"
import { Auto } from "effect-resilience"
import { GrpcClientPolicy } from "effect-resilience/grpc"
import { RpcClientPolicy } from "effect-resilience/rpc"
import { metadataOf, plainServer } from "../../grpc/support.js"
import { answer, callEvery, dependency, down, resultsOf, simulate, stateOf } from "../../support/auto/timeline.js"

const timeout = "10 seconds"

describe("Auto over gRPC", () => {
  const failing = (times, error) =>
    Effect.gen(function* () {
      const seen = []
      const client = yield* plainServer((call, respond) =>
        respond(seen.push(call.getDeadline() - Date.now()) <= times ? error : null, "answer")
      )
      return { seen, echo: GrpcClientPolicy.wrap(yield* Auto.make({ timeout }), { repeatable: true })(client) }
    })

  it.scopedLive("retries an unavailable server, and sends its deadline", () =>
    Effect.gen(function* () {
      const { echo, seen } = yield* failing(1, { code: status.UNAVAILABLE })
      expect(yield* echo.say({})).toBe("answer")
      expect(seen.map((millisLeft) => millisLeft > 0 && millisLeft < 10_000)).toEqual([true, true])
    })
  )

  it.scopedLive("stops at a pushback that forbids a retry", () =>
    Effect.gen(function* () {
      const metadata = metadataOf({ "grpc-retry-pushback-ms": "-1" })
      const { echo, seen } = yield* failing(1, { code: status.UNAVAILABLE, metadata })
      expect([(yield* Effect.flip(echo.say({})))._tag, seen.length]).toEqual(["GrpcError", 1])
    })
  )
})

describe("Auto over RPC", () => {
  class Down extends Schema.TaggedError()("Down", {}) {
    transient = true
  }
  const Calls = RpcGroup.make(Rpc.make("Ask", { error: Down }))

  it.scopedLive.each([
    [true, "Success", 2],
    [false, "Failure", 1]
  ])("with repeatable: %s ends in %s after %i attempts", ([repeatable, result, attempts]) =>
    Effect.gen(function* () {
      let asked = 0
      const handlers = Calls.toLayer({ Ask: () => (++asked === 1 ? Effect.fail(new Down()) : Effect.void) })
      const client = yield* Effect.provide(RpcTest.makeClient(Calls), handlers)
      const exit = yield* Effect.exit(RpcClientPolicy.wrap(yield* Auto.make({ timeout }), { repeatable })(client.Ask()))
      expect([exit._tag, asked]).toEqual([result, attempts])
    })
  )
})

describe("Auto round streams", () => {
  it.for([
    ["an outage", down],
    ["lost packets", Effect.never]
  ])("delivers each element once through %s, and holds no permit afterwards", ([, fault]) =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 4000, repeatable: true })
      const { work } = dependency((now) => (now > 3000 && now < 4000 ? fault : answer))
      const rest = Stream.fromEffect(Effect.as(Effect.sleep(200), "last"))
      const read = Stream.runCollect(auto.stream(Stream.concat(Stream.fromEffect(Effect.as(work, "first")), rest)))
      const whole = Effect.filterOrFail(
        read,
        (all) => Chunk.join(all, " ") === "first last",
        () => ({ _tag: "Garbled" })
      )
      expect(new Set(resultsOf(yield* callEvery(40, 200, () => whole)))).toEqual(new Set(["ok"]))
      expect(yield* stateOf(auto, "auto")).toMatchObject({ inFlight: 0, queued: 0 })
    })
  )

  it("lets in streams that last far longer than the timeout, as their number grows", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 4000 })
      const long = Stream.concat(Stream.fromEffect(answer), Stream.fromEffect(Effect.sleep("1 minute")))
      const read = () => Stream.runDrain(auto.stream(long))
      const outcomes = [...(yield* callEvery(5000, 20, read)), ...(yield* callEvery(50, 400, read))]
      expect(new Set(resultsOf(outcomes))).toEqual(new Set(["ok"]))
      expect(Math.max(...outcomes.map(({ took }) => took))).toBeLessThan(61_000)
    }))
})
