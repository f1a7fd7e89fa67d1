import { describe, expect } from "@effect/vitest"
import { Effect, Exit } from "effect"
import { Balancer, Policy } from "effect-resilience"
import { readContext } from "../../../src/kernel/context.js"
import { fed, simulate, statuses } from "../../support/balancer.js"

/** A call that is answered in 10 ms with a result that stays open. */
const open = (balancer) =>
  Effect.flatMap(Policy.make([]), (policy) =>
    policy(
      balancer.use((endpoint) =>
        readContext(({ call }) => {
          const stream = { endpoint, result: undefined }
          stream.result = call.keepOpen(stream)
          return stream
        }).pipe(Effect.delay(10))
      )
    )
  )

describe("a call whose result stays open", () => {
  simulate("is under way until its release, and its latency ends at its answer", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a"], concurrency: 1 })
    const { result } = yield* open(balancer)
    yield* Effect.sleep("1 minute")
    expect(yield* balancer.snapshot).toEqual([{ endpoint: "a", status: "full", inFlight: 1, latencyMillis: 10 }])
    result.release()
    expect(yield* balancer.snapshot).toEqual([{ endpoint: "a", status: "ready", inFlight: 0, latencyMillis: 10 }])
  })

  simulate("ejects an endpoint that always answers and then breaks off", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a", "broken"] })
    for (let count = 0; count < 40; count++) {
      const { endpoint, result } = yield* open(balancer)
      result.release(endpoint === "broken" ? Exit.fail("reset") : undefined)
    }
    expect(yield* statuses(balancer)).toEqual({ a: "ready", broken: "ejected" })
  })

  simulate("keeps a removed endpoint's resources until its release", function* () {
    let isClosed = false
    const acquire = () => Effect.addFinalizer(() => Effect.sync(() => (isClosed = true)))
    const { balancer, change } = yield* fed({ acquire })
    yield* change(Balancer.insert("a"))
    const { result } = yield* open(balancer)
    yield* change(Balancer.remove("a"))
    expect(isClosed).toBe(false)
    result.release()
    yield* Effect.sleep(1)
    expect(isClosed).toBe(true)
  })
})

simulate("an endpoint that a transport avoids is used only when no other is ready", function* () {
  const balancer = yield* Balancer.make({ endpoints: ["a", "b", "c"] })
  const picks = yield* Effect.replicateEffect(
    balancer.useAvoiding(Effect.succeed, (endpoint) => endpoint !== "b"),
    20
  )
  expect(new Set(picks)).toEqual(new Set(["b"]))
  expect(["a", "b", "c"]).toContain(yield* balancer.useAvoiding(Effect.succeed, () => true))
})
