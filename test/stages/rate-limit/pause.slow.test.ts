import { expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { RateLimit, Store } from "effect-resilience"

const block = (millis) => Effect.sync(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, millis))

it.live.each([
  ["RateLimit.make", RateLimit.make],
  ["RateLimit.shared", (options) => RateLimit.shared({ name: "api", storeTimeout: "10 seconds", ...options })]
])("%s goes on at its pace after each pause of the process", ([, make]) =>
  Effect.gen(function* () {
    const limiter = yield* (make as typeof RateLimit.make)({ algorithm: "leaky-bucket", limit: 20, per: 1000 })
    const starts = []
    const work = limiter(Effect.sync(() => starts.push(performance.now())))
    const calls = yield* Effect.fork(Effect.replicateEffect(work, 24, { concurrency: "unbounded" }))
    for (const millis of [800, 500]) yield* Effect.zipRight(Effect.sleep(100), block(millis))
    yield* Fiber.join(calls)
    // Any six in a row are due 250 ms apart, where a burst would put them together.
    expect(Math.min(...starts.slice(5).map((at, index) => at - starts[index]))).toBeGreaterThan(100)
  }).pipe(Effect.provide(Store.layerMemory))
)
