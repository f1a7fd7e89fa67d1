/**
 * Runs a policy against one fault on simulated time, and scores it against a caller that knows the future.
 */
import * as Effect from "effect/Effect"
import * as Logger from "effect/Logger"
import * as LogLevel from "effect/LogLevel"
import type * as Scope from "effect/Scope"
import type { Policy } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { type Answer, type Call, ceiling, Dependency, type Plan, planOf } from "./dependency.js"
import type { Fault, Setup } from "./faults.js"
import { millisOf } from "../../../src/compat/clock.js"

export type Contender = (timeoutMillis: number) => Effect.Effect<Policy.Policy<unknown>, never, Scope.Scope>

export interface Ending {
  readonly call: Call
  readonly succeeded: boolean
  readonly error: unknown
  readonly tookMillis: number
  readonly attempts: number
}

export interface Result {
  /** Successes over the ceiling, among the calls that arrive during the fault and two timeouts after it. */
  readonly score: number
  /** Attempts for each of those calls. */
  readonly load: number
  readonly endings: ReadonlyArray<Ending>
  readonly plan: Plan
}

const now = Effect.clockWith((clock) => Effect.succeed(millisOf(clock)))

const answer = ({ afterMillis, error }: Answer): Effect.Effect<void, unknown> => {
  const result = error === undefined ? Effect.void : Effect.fail(error)
  return afterMillis === 0 ? result : Effect.delay(result, afterMillis)
}

const drive = (contender: Contender, plan: Plan) =>
  Effect.gen(function* () {
    const { instances = 1, layers = 1, repeatable = true } = plan.fault
    const { timeoutMillis } = plan.setup
    const stacks = yield* Effect.replicateEffect(Effect.replicateEffect(contender(timeoutMillis), layers), instances)
    const dependency = new Dependency(plan)
    const endings: Array<Ending> = []
    for (const call of plan.calls) {
      yield* Effect.sleep(Math.max(0, call.at - (yield* now)))
      let attempts = 0
      const attempt = Effect.flatMap(now, (at) => answer(dependency.attempt(call, at, ++attempts)))
      const guarded = stacks[Math.floor(call.instance * instances)]!.reduce<Effect.Effect<void, unknown>>(
        (work, policy) => policy.run(work, { repeatable }),
        attempt
      )
      const ending = Effect.zipWith(Effect.either(guarded), now, (result, at) => {
        const tookMillis = at - call.at
        const error = result._tag === "Left" ? result.left : undefined
        const succeeded = result._tag === "Right" && tookMillis <= timeoutMillis
        endings.push({ call, succeeded, error, tookMillis, attempts })
      })
      yield* Effect.fork(ending)
    }
    return endings
  }).pipe(Effect.awaitAllChildren)

export const trial = (contender: Contender, setup: Setup, fault: Fault, seed = 1): Effect.Effect<Result> =>
  Effect.gen(function* () {
    const plan = planOf(setup, fault, seed)
    const all = yield* Simulation.run(Effect.scoped(drive(contender, plan)), { seed })
    if (all.length < plan.calls.length) return yield* Effect.die(new Error("a call ended with a defect"))
    const endings = all.filter(({ call }) => call.isScored)
    const score = endings.filter(({ succeeded }) => succeeded).length / ceiling(plan)
    return { score, load: endings.reduce((sum, { attempts }) => sum + attempts, 0) / endings.length, endings, plan }
  }).pipe(Logger.withMinimumLogLevel(LogLevel.None))

/** For a long outage: the shares of calls that fail at once late in it, and that succeed soon after it. */
export const recoveryOf = ({ endings, plan }: Result): { readonly failAtOnce: number; readonly recovered: number } => {
  const { timeoutMillis } = plan.setup
  const share = (from: number, until: number, test: (ending: Ending) => boolean) => {
    const some = endings.filter(({ call }) => call.at >= from && call.at < until)
    return some.filter(test).length / some.length
  }
  return {
    failAtOnce: share(
      plan.from + 2.25 * timeoutMillis,
      plan.until,
      ({ tookMillis }) => tookMillis < timeoutMillis / 100
    ),
    recovered: share(plan.until + 0.375 * timeoutMillis, Infinity, ({ succeeded }) => succeeded)
  }
}
