/**
 * What `compat/fiber.ts`, `forks.ts`, `batching.ts` and `clock.ts` assume of Effect. A failure here names what a new version changed.
 */
import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, FiberRef, Request, RequestResolver, TestClock } from "effect"
import { isBatching, isResolving, ownersOfBatch, ownRequests } from "../../src/compat/batching.js"
import { afterSleep, clockKeyOf, clockOf, isLiveClock } from "../../src/compat/clock.js"
import { exitOf, dropperOf, FiberLocal, frozenFiber, reset } from "../../src/compat/fiber.js"
import { ChildFiber, handForksTo, isBoundTo, resumeNow } from "../../src/compat/forks.js"
import { callback } from "../../src/compat/regions.js"
import { isEffect4 } from "../support/major.js"

const self = Effect.withFiberRuntime((fiber) => Effect.succeed(fiber))
const joined = (fork, effect) => Effect.flatMap(fork(effect), Fiber.join)
const local = new FiberLocal("effect-resilience/test", "outer")

describe("Effect's fibers", () => {
  it.effect("start at once under Runtime.runFork, and take refs that were written in place", () =>
    Effect.gen(function* () {
      const parent = yield* self
      const child = new ChildFiber(
        parent,
        Effect.map(self, (fiber) => local.get(fiber)),
        local,
        "inner"
      )
      expect([child.fiber.unsafePoll().value, local.get(parent)]).toEqual(["inner", "outer"])
    })
  )

  it("go on at once from a callback, and then yield to their own scheduler", async () => {
    let resume
    const steps = []
    const step = (name) => Effect.sync(() => steps.push(name))
    const waiting = callback((wake) => (resume = wake))
    const fiber = Effect.runFork(Effect.all([waiting, step("resumed"), Effect.yieldNow(), step("yielded")]))
    resumeNow(fiber, resume, Effect.void)
    expect(steps).toEqual(["resumed"])
    await Effect.runPromise(Fiber.join(fiber))
    expect(steps).toEqual(["resumed", "yielded"])
  })

  it.effect("keep their fiber refs in _fiberRefs, and a ref's stack of values as it is until the ref is set", () =>
    Effect.gen(function* () {
      const ref = FiberRef.unsafeMake(0)
      const parent = yield* self
      expect(new ChildFiber(parent, Effect.void, local, "").inheritRefs()).toBeUndefined()
      yield* new ChildFiber(parent, FiberRef.set(ref, 1), local, "").inheritRefs()
      expect(yield* FiberRef.get(ref)).toBe(1)
    })
  )

  it.effect("drop their ancestors' values of fiber refs that are deleted", () =>
    Effect.gen(function* () {
      yield* local.set("parent")
      const stack = Effect.map(Effect.getFiberRefs, (refs) => refs.locals.get(local.ref).map(([, value]) => value))
      expect(yield* joined(Effect.fork, Effect.zipRight(local.set("child"), stack))).toEqual(["child", "parent"])
      expect(yield* joined(Effect.fork, Effect.zipRight(reset(local, "child"), stack))).toEqual(["child"])
    })
  )

  it.effect("hold a value after their end at most until it is dropped", () =>
    Effect.gen(function* () {
      const fiber = yield* joined(Effect.fork, Effect.zipRight(local.set("held"), self))
      yield* Effect.yieldNow()
      expect(local.get(fiber)).toBe(isEffect4 ? "outer" : "held")
      dropperOf(local)(fiber)
      expect(local.get(fiber)).toBe("outer")
    })
  )

  it.effect("can hand their children to another fiber with transferChildren", () =>
    Effect.gen(function* () {
      const forkAnd = (last) => joined(Effect.fork, Effect.zipLeft(Effect.fork(Effect.never), last))
      expect((yield* forkAnd(Effect.void)).unsafePoll()).not.toBeNull()
      expect((yield* forkAnd(handForksTo(yield* self))).unsafePoll()).toBeNull()
    })
  )

  it.effect("show whether they can outlive another, also inside an Effect.all", () =>
    Effect.gen(function* () {
      const root = yield* self
      const isBound = Effect.flatMap(self, (fiber) => isBoundTo(root, fiber))
      const inAll = Effect.map(Effect.all([isBound, Effect.void], { concurrency: 2 }), ([first]) => first)
      const daemon = Effect.flatMap(Effect.forkDaemon(Effect.async(() => {})), (fiber) => isBoundTo(root, fiber))
      const ways = [isBound, joined(Effect.fork, isBound), inAll, daemon]
      expect(yield* Effect.all(ways)).toEqual([true, true, true, false])
      // On Effect 4 a fiber that something waits for counts as bound.
      expect(yield* joined(Effect.forkDaemon, inAll)).toBe(isEffect4)
    })
  )
})

describe("Effect 3's batches", () => {
  it.effect.skipIf(isEffect4)(
    "show in _steps, and give a resolver the entries of the blocked requests in currentRequestMap",
    () =>
      Effect.gen(function* () {
        const resolver = RequestResolver.fromEffect(() => Effect.map(self, (f) => [isResolving(f), ownersOfBatch(f)]))
        const owner = { fiber: undefined }
        const asked = Effect.uninterruptible(ownRequests(Effect.request(Request.tagged("Ask")({}), resolver), owner))
        const [wasBatching, answer] = yield* Effect.all([Effect.map(self, isBatching), asked], { batching: true })
        expect([wasBatching, isBatching(yield* self), isResolving(yield* self)]).toEqual([true, false, false])
        expect(answer[0]).toBe(true)
        expect(answer[1][0]).toBe(owner)
        expect(Fiber.isFiber(owner.fiber)).toBe(true)
      })
  )
})

describe("Effect's clocks", () => {
  it.effect("are in currentDefaultServices, which changes with them, and the live one is in liveServices", () =>
    Effect.gen(function* () {
      const look = Effect.map(self, (fiber) => [clockKeyOf(fiber), isLiveClock(clockOf(fiber))])
      const [simulated, live] = [yield* look, Effect.runSync(look)]
      expect([simulated[1], live[1], simulated[0] === live[0]]).toEqual([false, true, false])
      expect((yield* look)[0]).toBe(simulated[0])
    })
  )

  it.effect("stay with a frozen fiber after its end", () =>
    Effect.gen(function* () {
      const frozen = yield* frozenFiber
      yield* Fiber.await(frozen)
      expect([exitOf(frozen)._tag, clockOf(frozen) === clockOf(yield* self)]).toEqual(["Success", true])
    })
  )

  it.effect("can be slept on from a fiber that is made of another's refs", () =>
    Effect.gen(function* () {
      const fiber = yield* self
      const woken = []
      afterSleep(fiber, clockOf(fiber), 100, () => woken.push("kept"))
      afterSleep(fiber, clockOf(fiber), 100, () => woken.push("cancelled"))()
      yield* TestClock.adjust(99)
      expect(woken).toEqual([])
      yield* TestClock.adjust(1)
      expect(woken).toEqual(["kept"])
    })
  )
})
