/**
 * A keyed in-memory decision beside rate-limiter-flexible's, and the memory that one-off keys leave behind.
 */
import { Effect } from "effect"
import { RateLimit } from "effect-resilience"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import { RateLimiterMemory } from "rate-limiter-flexible"
import { printRatio, race } from "./race.js"

const algorithms = ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log"] as const
const keys = Array.from({ length: 10_000 }, (_, index) => `user-${index}`)

const takeMany = (limiter: RateLimit.RateLimit, keyOf: (index: number) => string) => (count: number) =>
  Effect.runPromise(
    Effect.gen(function* () {
      for (let index = 0; index < count; index++) yield* limiter.take({ key: keyOf(index) })
    })
  )

/** The least that any keyed decision costs as an Effect: a look at the clock and at a map. */
const seenAt = new Map(keys.map((key) => [key, { at: 0 }]))
const touch = ({ key }: { key: string }) => Effect.sync(() => (seenAt.get(key)!.at = performance.now()))
const floor = takeMany({ take: touch } as never, (index) => keys[index % keys.length])

for (const [outcome, limit] of [
  ["admitting", 1e6],
  ["refusing", 1]
] as const) {
  const theirs = new RateLimiterMemory({ points: limit, duration: 3600 })
  const ours = algorithms.map((algorithm) => {
    const limiter = Effect.runSync(RateLimit.make({ algorithm, limit, burst: limit, per: "1 hour" }))
    return [algorithm, takeMany(limiter, (index) => keys[index % keys.length])] as const
  })
  const flexible = async (count: number) => {
    for (let index = 0; index < count; index++) {
      try {
        await theirs.consume(keys[index % keys.length])
      } catch {
        // It refuses by rejecting.
      }
    }
  }
  const micros = await race<string>({ flexible, floor, ...Object.fromEntries(ours) }, { count: 50_000 })
  if (limit > 1) printRatio("an Effect that reads a clock and a map / the same", micros.floor, micros.flexible)
  for (const name of algorithms)
    printRatio(`${name}, ${outcome} / rate-limiter-flexible`, micros[name], micros.flexible, 1)
}

setFlagsFromString("--expose-gc")
const collect = runInNewContext("gc")
const heapMiB = () => (collect(), process.memoryUsage().heapUsed / 2 ** 20)

const retainedMiB = async (algorithm: RateLimit.Algorithm) => {
  const before = heapMiB()
  const limiter = Effect.runSync(RateLimit.make({ algorithm, limit: 10, per: "1 hour" }))
  // As long as a UUID.
  await takeMany(limiter, (index) => `00000000-0000-4000-8000-${100_000_000_000 + index}`)(2_000_000)
  const retained = heapMiB() - before
  Effect.runSync(limiter.take())
  return retained
}

for (const algorithm of algorithms) {
  const retained = await retainedMiB(algorithm)
  const verdict = retained <= 32 ? "met" : "MISSED"
  console.log(`${`${algorithm}, 2 million one-off keys`.padEnd(58)} ${retained.toFixed(1)} MiB  target 32: ${verdict}`)
}
