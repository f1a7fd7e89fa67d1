/**
 * The built package with either major of Effect, and the calls that the benchmarks of a call's cost have in common.
 */
import { cpSync, writeFileSync } from "node:fs"
import { answer } from "./cockatielFive.js"

const FOUR = "../../v4/node_modules/effect/dist"

/** The build must lie in the workspace to find Effect 4. */
export const placeBuildForFour = () => {
  cpSync("dist/v4", "v4/dist", { recursive: true })
  writeFileSync("v4/dist/package.json", '{ "type": "module", "sideEffects": false }')
}

export const load = async (major: 3 | 4) => {
  if (major === 4) placeBuildForFour()
  const effect = await import(major === 4 ? `${FOUR}/index.js` : "effect")
  const ours = await import(major === 4 ? "../../v4/dist/index.js" : "effect-resilience")
  const { Effect, Semaphore } = effect
  const { Breaker, ConcurrencyLimit, Policy, Retry, Timeout } = ours

  const breaker = Breaker.make({ consecutiveFailures: 5, openFor: "1 hour" })
  const limit = ConcurrencyLimit.make({ limit: 100 })
  const stages = [Timeout.make(10_000), Retry.make({ times: 3 }), breaker, limit, Timeout.make(2000)]
  const permit = (major === 4 ? Semaphore.makeUnsafe(100) : Effect.unsafeMakeSemaphore(100)).withPermits(1)
  const work = Effect.promise(answer)
  return {
    ...effect,
    ours,
    breaker,
    work,
    five: Effect.runSync(Policy.make(stages, { name: "five" }))(work),
    combinators: work.pipe(Effect.timeout(2000), permit, Effect.retry({ times: 3 }), Effect.timeout(10_000)),
    inEffect: (call) => (count: number) => Effect.runPromise(Effect.replicateEffect(call, count, { discard: true }))
  }
}

export const cpuMillis = () => {
  const { system, user } = process.cpuUsage()
  return (system + user) / 1000
}
