import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, TestClock } from "effect"
import { Policy, Timeout } from "effect-resilience"
import { Explanation } from "effect-resilience/config"
import { buildPolicy } from "../../src/config/livePolicy.js"
import { live, one, problemsOf, servicesOf } from "./support.js"

const AUTO = "overall_timeout: 4s, auto: true"
const explained = (policy: string, defaults = "") =>
  Effect.runSync(
    Effect.flatMap(buildPolicy("a", servicesOf(`defaults: { ${defaults} }\n${one(policy)}`).a!), Explanation.of)
  )

/** The attempts of a call whose first connection is reset, which proves nothing. */
const attemptsOf = (policy: Policy.Policy<unknown>) =>
  Effect.gen(function* () {
    let attempts = 0
    const work = Effect.suspend(() => (++attempts === 1 ? Effect.fail({ code: "ECONNRESET" }) : Effect.void))
    const call = yield* Effect.fork(Effect.ignore(policy(work)))
    yield* TestClock.adjust("4 seconds")
    yield* Fiber.join(call)
    return attempts
  })

describe("repeatable in a file", () => {
  it.scoped("follows reloads, also inside a larger policy", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one(AUTO))
      const policy = yield* policies.policy("a")
      const larger = yield* Policy.make([Timeout.make("5 seconds"), Effect.succeed(policy)])
      const both = Effect.all([attemptsOf(policy), attemptsOf(larger)])
      expect(yield* both).toEqual([1, 1])
      yield* reload(one(`${AUTO}, repeatable: true`))
      expect(yield* both).toEqual([2, 2])
      yield* reload(one(`${AUTO}, repeatable: false`))
      expect(yield* both).toEqual([1, 1])
      expect(yield* attemptsOf(policy.with({ repeatable: true }))).toBe(2)
      yield* reload(one("retry: { times: 1 }"))
      expect(yield* both).toEqual([2, 2])
      yield* reload(one("retry: { times: 1 }, repeatable: false"))
      expect(yield* both).toEqual([1, 1])
    })
  )

  it.each([
    ["repeatable: true", "", true],
    ["repeatable: true", "repeatable: false", false],
    ["repeatable: true", "repeatable: unknown", undefined],
    ["repeatable: true", "auto: { repeatable: false }", false],
    ["repeatable: true", "auto: { resend: false }", true],
    ["auto: { repeatable: true }", "", true],
    ["auto: { repeatable: true }", "repeatable: false", false],
    ["auto: { repeatable: true }", "repeatable: unknown", undefined]
  ])("is, for the defaults { %s } and the service { %s }, %s", (defaults, own, repeatable) => {
    const base = defaults.startsWith("auto") ? "overall_timeout: 4s" : AUTO
    expect(explained(own, `${base}, ${defaults}`).repeatable).toBe(repeatable)
  })

  it("cannot be said both ways at once", () =>
    expect(problemsOf(one("timeout: 4s, repeatable: true, auto: { repeatable: false }"))).toMatchObject([
      { path: "services.a.auto.repeatable", message: "cannot go with repeatable: true" }
    ]))
})

describe("the worst-case load", () => {
  it("counts resends only where they can happen", () => {
    const loadOf = (policy: string) => explained(policy, AUTO).worstCaseLoad
    const retriesAlone = loadOf("auto: { resend: false }")
    expect(loadOf("repeatable: true")).toBeGreaterThan(retriesAlone)
    expect(loadOf("")).toBe(loadOf("repeatable: true"))
    expect([loadOf("repeatable: false"), loadOf("auto: { repeatable: false }")]).toEqual([retriesAlone, retriesAlone])
  })

  it("counts no hedge of unrepeatable calls, and says why", () => {
    const explanation = explained("retry: { times: 2 }, hedge: { after: 50ms }, repeatable: false")
    expect(explanation.worstCaseLoad).toBe(3)
    expect(Explanation.format(explanation)).toMatch(/repeatable +false: a call is sent again only on proof/)
  })

  it.scoped("follows a reload that switches resends off", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one(AUTO))
      const policy = yield* policies.policy("a")
      yield* reload(`defaults: { auto: { resend: false } }\n${one(AUTO)}`)
      expect((yield* Explanation.of(policy)).worstCaseLoad).toBe(
        explained("auto: { resend: false }", AUTO).worstCaseLoad
      )
    })
  )
})
