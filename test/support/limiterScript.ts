/** Scripts that need a process of their own. */
import * as Effect from "effect/Effect"
import * as RateLimit from "../../src/stages/rate-limit/RateLimit.js"

if (process.argv[2] === "exit") {
  const slow = Effect.runSync(RateLimit.make({ algorithm: "leaky-bucket", limit: 1, per: "15 minutes" }))
  await Effect.runPromise(slow(Effect.void))
  await Effect.runPromise(Effect.ignore(Effect.timeout(slow(Effect.void), 10)))
  const paced = Effect.runSync(RateLimit.make({ algorithm: "leaky-bucket", limit: 1, per: 200 }))
  void Effect.runPromise(Effect.replicateEffect(paced(Effect.void), 2)).then(() => console.log("waited"))
} else {
  const limiter = Effect.runSync(RateLimit.make({ limit: 5, per: "1 hour" }))
  const heapBytes = () => (globalThis.gc!(), process.memoryUsage().heapUsed)
  const before = heapBytes()
  for (let index = 0; index < 2000; index++) {
    const text = `${index}`.padEnd(20_000, "x")
    Effect.runSync(Effect.zip(limiter.take({ key: text }), limiter.take({ key: text.slice(0, 30) })))
  }
  console.log(String(heapBytes() - before))
  Effect.runSync(limiter.take())
}
