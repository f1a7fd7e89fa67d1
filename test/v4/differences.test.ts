/**
 * What only Effect 4 has, written without the adapters.
 */
import { expect, it } from "@effect/vitest"
import { Context, Duration, Effect, Fiber, Metric, Option, RcMap, References } from "effect"
import { TestClock } from "effect/testing"
import { Breaker, Deadline, Hedge, Policy, Timeout } from "effect-resilience"

it.effect("a provided MetricRegistry gets a policy's series, as the default one does", () =>
  Effect.gen(function* () {
    const read = Effect.map(Metric.snapshot, (all) => all.filter(({ attributes }) => attributes?.policy === "provided"))
    const provided = yield* Effect.gen(function* () {
      const policy = yield* Policy.make([Breaker.make({ consecutiveFailures: 1 })], { name: "provided" })
      yield* Effect.exit(policy(Effect.fail("down")))
      return yield* read
    }).pipe(Effect.provideService(Metric.MetricRegistry, new Map()))
    const calls = provided.filter(({ id }) => id === "resilience_calls_total")
    expect(calls.map(({ state }) => state.count).toSorted((a, b) => a - b)).toEqual([0, 0, 0, 1])
    expect(provided.find(({ id }) => id === "resilience_breaker_state").state.value).toBe(2)
    expect(yield* read).toEqual(provided)
  })
)

it.effect("a context that is captured after Deadline.clear does not hide a later call's deadline", () =>
  Effect.gen(function* () {
    yield* Deadline.clear(Effect.void)
    const captured = yield* Effect.context()
    const left = yield* (yield* Timeout.make(1000))(Effect.provide(Deadline.remaining, captured))
    expect(Option.isSome(left)).toBe(true)
  })
)

it.effect("a resource that RcMap builds inside a call does not keep that call's deadline for good", () =>
  Effect.gen(function* () {
    const lookup = () => Effect.map(Effect.context(), (context) => Effect.provide(Deadline.remaining, context))
    const clients = yield* RcMap.make({ lookup, idleTimeToLive: "1 hour" })
    const client = yield* (yield* Timeout.make(1000))(Effect.scoped(RcMap.get(clients, "tenant")))
    yield* TestClock.adjust(2001)
    expect(yield* client).toEqual(Option.none())
  })
)

it.effect("an option takes a duration as an object of units, and no other object", () =>
  Effect.gen(function* () {
    const policy = yield* Policy.make([
      Timeout.make({ minutes: 1, seconds: 30 }),
      Hedge.make({ after: { seconds: 1 } })
    ])
    expect(Duration.toMillis(Option.getOrThrow(yield* policy(Deadline.remaining)))).toBe(90_000)
    for (const bad of [{}, { secs: 1 }, { seconds: -1 }, { seconds: NaN }]) {
      expect(String(yield* Effect.exit(Timeout.make(bad)))).toContain("duration must be")
    }
  })
)

it.live.each(["ends", "is interrupted"])("a call under 10,000 timeouts %s without overflowing the stack", (ending) =>
  Effect.gen(function* () {
    const entered = Promise.withResolvers()
    let call = Effect.andThen(Effect.sync(entered.resolve), ending === "ends" ? Effect.sleep(1) : Effect.never)
    for (let depth = 0; depth < 10_000; depth++) call = (yield* Timeout.make({ hours: 1 + depth }))(call)
    const fiber = yield* Effect.forkChild(call)
    yield* Effect.promise(() => entered.promise)
    if (ending !== "ends") yield* Fiber.interrupt(fiber)
    expect((yield* Fiber.await(fiber))._tag).toBe(ending === "ends" ? "Success" : "Failure")
  })
)

it.effect("work under a timeout has its caller's services, span and annotations", () =>
  Effect.gen(function* () {
    const Tenant = Context.Service("Tenant")
    const work = Effect.all([Tenant, Effect.currentSpan, References.CurrentLogAnnotations])
    const [tenant, span, annotations] = yield* (yield* Timeout.make(1000))(work).pipe(
      Effect.provideService(Tenant, "acme"),
      Effect.withSpan("checkout"),
      Effect.annotateLogs({ order: 7 })
    )
    expect([tenant, span.name, annotations]).toEqual(["acme", "checkout", { order: 7 }])
  })
)
