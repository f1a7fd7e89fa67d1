/**
 * A keyed in-memory decision beside rate-limiter-flexible's and Effect 4's, and the memory that one-off keys leave
 * behind. It is in CPU time. Each major and algorithm has a process of its own, as most programs use one of each.
 */
import { execFileSync } from "node:child_process"
import { RateLimiterMemory } from "rate-limiter-flexible"
import { cpuMillis, load } from "./majors.js"
import { printRatio, race } from "./race.js"

const algorithms = ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log", "calendar"]
const [major, algorithm] = process.argv.slice(2).filter((argument) => !argument.startsWith("--"))

if (major === undefined) {
  for (const each of ["3", "4"].flatMap((major) => algorithms.map((algorithm) => [major, algorithm]))) {
    execFileSync(process.execPath, [...process.execArgv, process.argv[1], ...each], { stdio: "inherit" })
  }
  process.exit()
}

const { Duration, Effect, ours } = await load(major === "4" ? 4 : 3)
const { Policy, RateLimit } = ours
const keys = Array.from({ length: 10_000 }, (_, index) => `user-${index}`)
const ROUNDS = { count: keys.length, rounds: 41, now: cpuMillis }
const SLOW_ROUNDS = { ...ROUNDS, rounds: 21 }

const limiterOf = (limit: number) => {
  const period = algorithm === "calendar" ? { every: "month" } : { per: "1 hour" }
  return Effect.runSync(RateLimit.make({ algorithm, limit, burst: limit, ...period }))
}

const inEffect =
  (decide, keyOf = (index: number) => keys[index % keys.length]) =>
  (count: number) =>
    Effect.runPromise(
      Effect.gen(function* () {
        for (let index = 0; index < count; index++) yield* decide(keyOf(index))
      })
    )

const taking = (limiter, keyOf?) => inEffect((key) => limiter.take({ key }), keyOf)

const flexibleOf = (points: number) => {
  const limiter = new RateLimiterMemory({ points, duration: 3600 })
  return async (count: number) => {
    for (let index = 0; index < count; index++) {
      try {
        await limiter.consume(keys[index % keys.length])
      } catch {
        // It refuses by rejecting.
      }
    }
  }
}

/** The least that a decision costs as an Effect: a look at the clock and at a map, and a result with a `Duration`. */
const seen = new Map(keys.map((key) => [key, { at: 0.5 }]))
const bareDecision = (key: string) =>
  Effect.sync(() => ({ resetAfter: Duration.millis(Math.ceil((seen.get(key)!.at = performance.now()))) }))

const label = `Effect ${major}, ${algorithm}`
const admitting = await race(
  {
    ours: taking(limiterOf(1e6)),
    flexible: flexibleOf(1e6),
    empty: inEffect(() => Effect.sync(() => {})),
    bare: inEffect(bareDecision)
  },
  ROUNDS
)
printRatio(`${label}, admitting / flexible`, admitting.ours, admitting.flexible, 1)
if (algorithm === algorithms[0]) {
  printRatio("  an empty Effect / the same", admitting.empty, admitting.flexible)
  printRatio("  an Effect that reads a clock and a map / the same", admitting.bare, admitting.flexible)
}
const refusing = await race({ ours: taking(limiterOf(1)), flexible: flexibleOf(1) }, SLOW_ROUNDS)
printRatio(`${label}, refusing / flexible`, refusing.ours, refusing.flexible, 1)

if (major === "4" && (algorithm === "token-bucket" || algorithm === "fixed-window")) {
  const Own = await import("../../v4/node_modules/effect/dist/persistence/RateLimiter.js")
  const own = await Effect.runPromise(Effect.provide(Own.make, Own.layerStoreMemory))
  const withOwn = Effect.runSync(Effect.provideService(Own.makeWithRateLimiter, Own.RateLimiter, own))
  const optionsOf = (key: string) => ({ key, algorithm, limit: 1e6, window: "1 hour" })
  const [limiter, empty] = [limiterOf(1e6), Effect.runSync(Policy.make([]))]
  const micros = await race(
    {
      take: taking(limiter),
      consume: inEffect((key) => own.consume(optionsOf(key))),
      run: inEffect((key) => limiter.run(Effect.void, { key })),
      wrapped: inEffect((key) => withOwn(optionsOf(key))(Effect.void)),
      empty: inEffect((key) => empty.run(Effect.void, { key }))
    },
    SLOW_ROUNDS
  )
  printRatio("  take / RateLimiter's consume", micros.take, micros.consume, 1)
  printRatio("  a call through it / one through RateLimiter", micros.run, micros.wrapped, 1)
  printRatio("  a call through a policy with no stage / the same", micros.empty, micros.wrapped)
}

if (major === "3") {
  const heapMiB = () => (
    globalThis.gc!(),
    (process.memoryUsage().heapUsed + process.memoryUsage().arrayBuffers) / 2 ** 20
  )
  const before = heapMiB()
  const limiter = limiterOf(10)
  // As long as a UUID.
  await taking(limiter, (index) => `00000000-0000-4000-8000-${100_000_000_000 + index}`)(400_000)
  const retained = heapMiB() - before
  Effect.runSync(limiter.take())
  // A calendar also keeps what its evicted keys have spent.
  const atMost = algorithm === "calendar" ? 44 : 32
  const verdict = retained <= atMost ? "met" : "MISSED"
  console.log(`${"  400,000 one-off keys".padEnd(58)} ${retained.toFixed(1)} MiB  target ${atMost}: ${verdict}`)
}
