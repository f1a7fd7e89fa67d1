/**
 * The cost of one successful call through five stages on Effect 4, in CPU time.
 */
import { cpSync } from "node:fs"
import { Effect, Semaphore } from "../../v4/node_modules/effect/dist/index.js"
import { answer, cockatielFive, inPromises } from "./cockatielFive.js"
import { printRatio, race } from "./race.js"

// The build must lie in the workspace to find Effect 4.
cpSync("dist/v4", "v4/dist", { recursive: true })
const { Breaker, ConcurrencyLimit, Policy, Retry, Timeout } = await import("../../v4/dist/index.js")

const breaker = Breaker.make({ consecutiveFailures: 5, openFor: "1 hour" })
const five = Policy.make(
  [Timeout.make(10_000), Retry.make({ times: 3 }), breaker, ConcurrencyLimit.make({ limit: 100 }), Timeout.make(2000)],
  { name: "five" }
)
const work = Effect.promise(answer)
const inEffect = (call) => (count: number) => Effect.runPromise(Effect.replicateEffect(call, count, { discard: true }))
const permits = Semaphore.makeUnsafe(100).withPermits(1)

const cpuMillis = () => {
  const { system, user } = process.cpuUsage()
  return (system + user) / 1000
}
const micros = await race(
  {
    ours: inEffect((await Effect.runPromise(five))(work)),
    effect: inEffect(work.pipe(Effect.timeout(2000), permits, Effect.retry({ times: 3 }), Effect.timeout(10_000))),
    cockatiel: inPromises(cockatielFive({}))
  },
  { count: 10_000, now: cpuMillis }
)

printRatio("five stages / Effect 4's combinators", micros.ours, micros.effect, 0.7)
printRatio("five stages / cockatiel", micros.ours, micros.cockatiel, 0.4)
