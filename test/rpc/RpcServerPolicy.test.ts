import { Rpc, RpcGroup, RpcTest } from "@effect/rpc"
import { expect, it } from "@effect/vitest"
import { Effect, Fiber, Layer, Logger, Mailbox, Schema, Stream, TestClock } from "effect"
import { Breaker, Deadline, Policy, Timeout } from "effect-resilience"
import { RpcServerPolicy } from "effect-resilience/rpc"

class Guard extends RpcServerPolicy.Tag()("Guard") {}
const Calls = RpcGroup.make(
  Rpc.make("Ask", { success: Schema.Unknown, error: Schema.Unknown }),
  Rpc.make("Watch", { success: Schema.Number, stream: true })
).middleware(Guard)

/** A server whose breaker opens at the first result that counts against it. */
const serve = (handlers) =>
  Effect.gen(function* () {
    const policy = yield* Policy.make(
      [Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" }), Timeout.make("10 seconds")],
      { hungAfter: "1 second" }
    )
    const client = yield* Effect.provide(RpcTest.makeClient(Calls), [
      Calls.toLayer({ Ask: () => Effect.never, Watch: () => Stream.never, ...handlers }),
      Layer.succeed(Guard, RpcServerPolicy.middleware(policy)),
      Logger.remove(Logger.defaultLogger)
    ])
    return { client, isClosed: Effect.isSuccess(policy(Effect.void)) }
  })

/** Runs a call for a time, and then leaves it. */
const leaveAfter = (duration, call) =>
  Effect.flatMap(Effect.fork(Effect.exit(call)), (fiber) =>
    Effect.all([TestClock.adjust(duration), Fiber.interrupt(fiber), TestClock.adjust(1)])
  )

it.scoped("a fiber that a streaming handler forked feeds the stream to its end", () =>
  Effect.gen(function* () {
    const Watch = () =>
      Effect.tap(Mailbox.make(), (mailbox) =>
        Effect.forEach([1, 2, 3], (item) => Effect.delay(mailbox.offer(item), 100)).pipe(
          Effect.ensuring(mailbox.end),
          Effect.fork
        )
      )
    const items = yield* Effect.fork(Stream.runCollect((yield* serve({ Watch })).client.Watch()))
    yield* TestClock.adjust("1 second")
    expect([...(yield* Fiber.join(items))]).toEqual([1, 2, 3])
  })
)

it.scoped.each(["5 seconds", "11 seconds"])(
  "a stream that its client keeps for %s is not a hang, but a call is",
  (time) =>
    Effect.gen(function* () {
      const { client, isClosed } = yield* serve({ Watch: () => Stream.concat(Stream.make(1), Stream.never) })
      yield* leaveAfter(time, Stream.runDrain(client.Watch()))
      expect(yield* isClosed).toBe(true)
      yield* leaveAfter(time, client.Ask())
      expect(yield* isClosed).toBe(false)
    })
)

it.scoped.each([
  ["a defect", Effect.orDie],
  ["another error", Effect.mapError(() => "the query failed")]
])("a caller's short deadline does not count as %s, but the handler's own timeout does", ([, change]) =>
  Effect.gen(function* () {
    const query = (yield* Timeout.make(500))(Effect.never)
    const { client, isClosed } = yield* serve({ Ask: () => change(Deadline.reserve(query, 0.5)) })
    const ask = (millis) => leaveAfter(600, client.Ask(undefined, { headers: { "x-request-timeout-ms": millis } }))
    yield* ask("100")
    expect(yield* isClosed).toBe(true)
    yield* ask("5000")
    expect(yield* isClosed).toBe(false)
  })
)
