import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Balancer, Policy, Timeout } from "effect-resilience"

const pause = Effect.sync(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 700))

it.live("a balancer takes no latency and no failure from a pause of the process", () =>
  Effect.gen(function* () {
    const policy = yield* Policy.make([Timeout.make("1 minute")])
    const balancer = yield* Balancer.make({ endpoints: ["a", "b"], ejection: { consecutiveFailures: 1 } })
    for (const result of [Effect.void, Effect.fail("its own timer fired")]) {
      yield* Effect.either(policy(balancer.use(() => Effect.all([Effect.sleep(5), pause, Effect.sleep(5), result]))))
    }
    const fresh = { status: "ready", latencyMillis: undefined }
    expect(yield* balancer.snapshot).toMatchObject([fresh, fresh])
  })
)
