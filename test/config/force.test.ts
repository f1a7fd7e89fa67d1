import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Layer, TestClock } from "effect"
import { Policies } from "effect-resilience/config"
import { Down, live, one, problemsOf, start } from "./support.js"

const outcome = (policy, work = Effect.void) =>
  Effect.match(policy(work), { onSuccess: () => "ok", onFailure: ({ _tag }) => _tag })

describe.each(["auto: true, timeout: 1s", "breaker: true"])("force beside { %s }", (stages) => {
  it.scoped("holds from the start, and follows reloads", () =>
    Effect.gen(function* () {
      const { logs, policies, reload } = yield* live(one(`${stages}, force: open`))
      const policy = yield* policies.policy("a")
      expect([yield* outcome(policy), (yield* policy.health).status]).toEqual(["BreakerOpen", "down"])
      yield* reload(one(`${stages}, force: closed`))
      const failing = outcome(policy.with({ repeatable: false }), Effect.fail(new Down()))
      expect(new Set(yield* Effect.replicateEffect(failing, 50))).toEqual(new Set(["Down"]))
      yield* reload(one(stages))
      expect([yield* outcome(policy), (yield* policy.health).status]).toEqual(["ok", "healthy"])
      expect(logs.filter((line) => line.startsWith("config: a "))).toEqual([
        "config: a has force: open",
        "config: a has force: closed",
        "config: a is no longer forced"
      ])
    })
  )
})

describe("force", () => {
  it.scoped("pauses every use of a service, each call within its deadline, until a reload removes it", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one("timeout: 5s"))
      const [plain, judged] = [yield* policies.policy("a"), yield* policies.policy("a", { classify: () => undefined })]
      yield* reload(one("timeout: 5s, force: paused"))
      let starts = 0
      const fork = (policy) =>
        Effect.fork(
          outcome(
            policy,
            Effect.sync(() => starts++)
          )
        )
      const early = yield* fork(plain)
      yield* TestClock.adjust("3 seconds")
      const later = [yield* fork(plain), yield* fork(judged)]
      yield* TestClock.adjust("3 seconds")
      expect([yield* Fiber.join(early), starts]).toEqual(["TimedOut", 0])
      yield* reload(one("timeout: 5s"))
      expect(yield* Effect.forEach(later, Fiber.join)).toEqual(["ok", "ok"])
    })
  )

  it.scoped("leaves an order from code alone while the file's own stays the same", () =>
    Effect.gen(function* () {
      class A extends Policies.Service<A>()("a") {}
      const { context, reload } = yield* live(one("breaker: true"))
      const service = yield* Layer.build(Layer.provide(A.Default, Layer.succeedContext(context)))
      const call = Effect.provide(outcome(A.run), service)
      yield* Effect.provide(A.forceOpen, service)
      yield* reload(one("breaker: { probes: 2 }"))
      expect(yield* call).toBe("BreakerOpen")
      yield* reload(one("auto: true, timeout: 1s"))
      expect(yield* call).toBe("BreakerOpen")
      yield* reload(one("breaker: true, force: open"))
      yield* Effect.provide(A.release, service)
      yield* reload(one("breaker: { probes: 2 }, force: open"))
      expect(yield* call).toBe("ok")
    })
  )

  it.scoped("keeps an order that was given to a policy with its own classify", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one("breaker: true"))
      const judged = yield* policies.policy("a", { classify: () => undefined })
      yield* judged.forceOpen
      yield* reload(one("auto: true, timeout: 1s"))
      expect(yield* outcome(judged)).toBe("BreakerOpen")
      yield* judged.release
      yield* reload(one("breaker: true"))
      expect(yield* outcome(judged)).toBe("ok")
    })
  )

  it.scoped("passes to a breaker that takes another's place, and does not return with the first", () =>
    Effect.gen(function* () {
      const file = (policy) => `store: memory\n${one(policy)}`
      const { policies, reload } = yield* live(file("breaker: true, force: open"))
      const policy = yield* policies.policy("a")
      yield* reload(file("breaker: { shared: true }, force: open"))
      expect(yield* outcome(policy)).toBe("BreakerOpen")
      yield* reload(file("breaker: true"))
      expect(yield* outcome(policy)).toBe("ok")
    })
  )

  it.scoped("is inherited, unless a service says false", () =>
    Effect.gen(function* () {
      const text = "defaults: { breaker: true, force: open }\nservices: { a: {}, b: { force: false } }"
      const { policies } = yield* start(Policies.layer(text))
      expect([yield* outcome(yield* policies.policy("a")), yield* outcome(yield* policies.policy("b"))]).toEqual([
        "BreakerOpen",
        "ok"
      ])
    })
  )

  it.each([
    [one("timeout: 1s, force: open"), "services.a.force"],
    [one("breaker: { shadow: true }, force: open"), "services.a.force"],
    [`defaults: { breaker: true, force: open }\n${one("breaker: false")}`, "defaults.force"]
  ])("cannot be open where nothing would refuse a call: %#", (text, path) =>
    expect(problemsOf(text)).toMatchObject([{ path, message: expect.stringContaining("needs a breaker or auto") }])
  )
})
