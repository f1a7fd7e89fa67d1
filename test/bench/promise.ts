/**
 * The cost of one successful `execute` beside cockatiel's five policies, on each major of Effect in a process of its
 * own. It is the CPU time of each contender's best round, which other load on the machine disturbs least.
 */
import { AsyncLocalStorage } from "node:async_hooks"
import { execFileSync } from "node:child_process"
import { cockatielFive } from "./cockatielFive.js"
import { placeBuildForFour } from "./majors.js"
import { load, type Major } from "./promiseEntry.js"
import { printRatio } from "./race.js"

const CALLS = 2000
const ROUNDS = 15

type Work = (attempt: { readonly signal: AbortSignal }) => Promise<unknown>

const microsOf = async (call: () => Promise<unknown>) => {
  const start = process.cpuUsage()
  for (let done = 0; done < CALLS; done++) await call()
  const { system, user } = process.cpuUsage(start)
  return (system + user) / CALLS
}

const measure = async (major: Major) => {
  const { Auto, Breaker, ConcurrencyLimit, Effect, Policy, PromisePolicy, Retry, Timeout } = await load(major)
  const five = PromisePolicy.make(
    Policy.make([
      Timeout.make(10_000),
      Retry.make({ times: 3 }),
      Breaker.make({ consecutiveFailures: 5, openFor: "1 hour" }),
      ConcurrencyLimit.make({ limit: 100 }),
      Timeout.make(2000)
    ])
  )
  const auto = PromisePolicy.make(Auto.make({ timeout: 10_000 }))
  const [cockatiel, cockatielWithoutAbort] = [cockatielFive({}), cockatielFive({ abortOnReturn: false })]

  // The work takes its signal, which we would otherwise not make.
  const work: Work = ({ signal }) => Promise.resolve(signal)
  const empty = Effect.promise(() => Promise.resolve())
  const storage = new AsyncLocalStorage()
  const contenders = {
    five: () => five.execute(work),
    auto: () => auto.execute(work),
    autoRead: () => auto.execute(work, { repeatable: true }),
    cockatiel: () => cockatiel.execute(work),
    withoutAbort: () => cockatielWithoutAbort.execute(work),
    empty: () => Effect.runPromise(empty),
    // What any call needs of Effect and of Node: a fiber, a signal, a timer and an async context.
    floor: () => {
      const timer = setTimeout(() => {}, 2000)
      const attempt = () => storage.run(timer, work, new AbortController())
      return Effect.runPromise(Effect.promise(attempt)).then(() => clearTimeout(timer))
    }
  }
  const best: Record<string, number> = {}
  for (let round = 0; round < ROUNDS; round++) {
    for (const [name, call] of Object.entries(contenders)) {
      best[name] = Math.min(best[name] ?? Infinity, await microsOf(call))
    }
  }

  const on = `Effect ${major}:`
  printRatio(`${on} five stages / cockatiel`, best.five, best.cockatiel, 0.6)
  printRatio(`${on} five stages / with abortOnReturn: false`, best.five, best.withoutAbort, 1.8)
  printRatio(`${on} Auto / cockatiel`, best.auto, best.cockatiel, 0.6)
  printRatio(`${on} Auto, repeatable / cockatiel`, best.autoRead, best.cockatiel, 0.6)
  printRatio(`${on} five stages / an empty Effect as a promise`, best.five, best.empty)
  printRatio(`${on} five stages / that with signal, timer, context`, best.five, best.floor)
}

const major = process.env.EFFECT_MAJOR
if (major === undefined) {
  placeBuildForFour()
  for (const EFFECT_MAJOR of ["3", "4"]) {
    const args = [...process.execArgv, ...process.argv.slice(1)]
    execFileSync(process.execPath, args, { stdio: "inherit", env: { ...process.env, EFFECT_MAJOR } })
  }
} else await measure(Number(major) as Major)
