/**
 * A stage as a policy holds it, and the joining of stages into one function.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { uninterruptibleMask, withExit } from "../compat/regions.js"
import type { Call, CallOptions } from "./call.js"
import type { Effects } from "./explain.js"
import type { Problem } from "./health.js"
import type { Forced } from "./policyState.js"
import type { Reporter } from "./reporter.js"
import { knownFacts } from "./unknownFacts.js"
import { changed, insideWait } from "./views.js"

export { withExit }

/** Like `withExit`, but passes the exit on. */
export const afterwards = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  f: (exit: Exit.Exit<A, E>) => void
): Effect.Effect<A, E, R> =>
  withExit(effect, (exit) => {
    f(exit)
    return exit
  })

/** Plain values that describe a stage, fit for JSON. */
export type Details = Readonly<Record<string, string | number | boolean | undefined>>

/** What `Policy.stage` makes a policy of. `X` is the errors that the stage adds. */
export interface StageDefinition<X = never> {
  /** Its name in snapshots and explanations. */
  readonly name: string
  /** Handles one call. `next` runs the stages inside this one and then the work, each time that its effect is run. */
  readonly run: <A, E, R>(next: (call: Call) => Effect.Effect<A, E, R>, call: Call) => Effect.Effect<A, E | X, R>
  /**
   * A promise that `run` spends time only in `next`, `call.wait` and `call.sleep`. It then runs uninterruptibly
   * everywhere else, and saves a call under a `Timeout` one fiber. Default: `false`.
   */
  readonly cooperative?: boolean | undefined
  /** Its options, for snapshots. Default: none. */
  readonly settings?: (() => Details) | undefined
  /** Its state at `now`, which is on the scale of `call.now()`, for snapshots. Default: none. */
  readonly state?: ((now: number) => Details) | undefined
  /** What is wrong at `now`, for the policy's `health`. It must come right without traffic. Default: nothing. */
  readonly health?: ((now: number) => ReadonlyArray<Problem>) | undefined
  /** @internal For a stage that can fail with `BreakerOpen`: holds a state, or with `undefined` ends a forced one. */
  readonly force?: ((state: Forced | undefined) => void) | undefined
  /**
   * @internal For a cooperative stage that runs each effect from `next` once and at once, and follows it only with
   * `withExit` or `afterwards`, passing a success on at once. It saves a step, and readings of the clock. A race
   * will do too.
   */
  readonly eager?: boolean | undefined
  /** @internal */
  readonly explain?: (() => Effects) | undefined
  /** @internal */
  readonly reporter?: Reporter | undefined
  /** @internal The stages that this one stands for at present. */
  readonly members?: (() => Stages) | undefined
}

export type Stages = ReadonlyArray<StageDefinition<unknown>>
export type Step = (call: Call) => Effect.Effect<unknown, unknown, unknown>

const suspended =
  (step: Step): Step =>
  (call) =>
    Effect.suspend(() => step(call))

/** What a step throws becomes a defect, so that the stages outside it still clean up. */
export const guarded =
  (step: Step): Step =>
  (call) => {
    try {
      return step(call)
    } catch (defect) {
      return Effect.die(defect)
    }
  }

const join = (stage: StageDefinition<unknown>, inner: Step): Step => {
  if (stage.eager === true) {
    const next = guarded(inner)
    return (call) => stage.run(next, call)
  }
  const next = suspended(inner)
  if (stage.cooperative === true) {
    return (call) => {
      call.state.sharedNow = undefined
      return stage.run(next, call)
    }
  }
  const resume: Step = (call) => uninterruptibleMask((restore) => next(changed(call, { restore })))
  return (call) => call.wait(Effect.suspend(() => stage.run(resume, insideWait(call))))
}

/** The first stage is outermost. Calling the result starts that stage, so its effect must be run once and at once. */
export const chain = <A, E, R>(
  stages: Stages,
  last: (call: Call) => Effect.Effect<A, E, R>
): ((call: Call) => Effect.Effect<A, E, R>) =>
  guarded(stages.reduceRight<Step>((next, stage) => join(stage, next), last)) as (call: Call) => Effect.Effect<A, E, R>

/** The real stages behind groups. */
export const flatten = (stages: Stages): Stages =>
  stages.flatMap((stage) => (stage.members === undefined ? [stage] : flatten(stage.members())))

const areSame = (first: Stages, second: Stages): boolean =>
  first.length === second.length && first.every((stage, index) => stage === second[index])

/** One stage that runs whichever stages `members` gives when a call arrives. A call under way keeps those that it met. */
export const switching = (members: () => Stages): StageDefinition<unknown> => {
  /** By the step that follows, which differs between the policies that hold this stage. */
  const joined = new WeakMap<Step, { readonly stages: Stages; readonly enter: Step }>()
  const run = (next: Step, call: Call) => {
    const stages = members()
    let last = joined.get(next)
    if (last === undefined || !areSame(last.stages, stages))
      joined.set(next, (last = { stages, enter: chain(stages, next) }))
    return last.enter(call)
  }
  return { name: "group", cooperative: true, eager: true, members, run: run as StageDefinition<unknown>["run"] }
}

export const mergeFacts = (base: CallOptions, over: CallOptions): CallOptions => {
  const merged: Record<string, unknown> = { transport: over.transport ?? base.transport }
  let name: keyof typeof knownFacts
  for (name in knownFacts) merged[name] = over[name] ?? base[name]
  if (base.costs && over.costs) merged.costs = { ...base.costs, ...over.costs }
  return merged
}

/**
 * Stages that were given facts by `with` before they became part of a larger policy. The keys, costs and permits hold
 * for them alone. Whether the work is repeatable, and how its result is judged, hold down to the work.
 */
export const withOwnFacts = (stages: Stages, facts: CallOptions): StageDefinition<unknown> => ({
  ...switching(() => stages),
  run: (next, call) => {
    const outer = call.facts
    const own = mergeFacts(outer, facts)
    const below = {
      ...own,
      key: outer.key,
      cacheKey: outer.cacheKey,
      cost: outer.cost,
      costs: outer.costs,
      permits: outer.permits
    }
    return chain(stages, (inner) => next(changed(inner, { facts: below })))(changed(call, { facts: own }))
  }
})
