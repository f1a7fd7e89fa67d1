/**
 * A policy built from a file, whose stages can change while calls run through it. A stage that stays keeps its state,
 * and a call under way finishes in the stages that it met.
 */
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import type { BreakerOpen, Overloaded, RateLimited, Throttled, TimedOut } from "../Errors.js"
import { flatten, type Stages, switching } from "../kernel/chain.js"
import type { Entry } from "../kernel/entry.js"
import type { Keep } from "../kernel/optionKinds.js"
import { adoptAll, Engine, fromEngine, type Policy, stagesOf } from "../kernel/policy.js"
import { prepareChange } from "../kernel/reconfigure.js"
import { Shadow } from "../kernel/shadow.js"
import type { Classify } from "../kernel/verdict.js"
import {
  describedStage,
  entriesOf,
  type Format,
  isInShadow,
  ownOptionsOf,
  type PolicySpec,
  standardFormat,
  takenBy
} from "./format.js"

/** Any stage may appear in a later version of the file, so a configured policy has the errors of them all. */
export type PolicyError = TimedOut | BreakerOpen | Throttled | RateLimited | Overloaded

export interface LivePolicy {
  readonly policy: Policy<PolicyError>
  /** The same stages, with the same state, under a `classify` from code. */
  readonly judgedBy: (classify: Classify) => Policy<PolicyError>
  /** Does all that can fail or take time, and yields the function that makes the change. */
  readonly prepare: (spec: PolicySpec) => Effect.Effect<() => void>
  /** Stops what its stages in shadow still do for calls that have ended. */
  readonly close: () => void
}

interface Slot {
  readonly written: string
  readonly descriptor: object
  readonly policy: Policy<unknown>
  /** The stage and the parts that it was built with, each under its descriptor. */
  readonly built: ReadonlyMap<object, object>
}

/** What was there takes the new options if it can, by a function that is added to `changes`. The rest is built anew. */
const prepareSlot = (spec: PolicySpec, entry: Entry, old: Slot | undefined, changes: Array<() => void>) => {
  const written = JSON.stringify([entry, ...takenBy(entry)].map((each) => ownOptionsOf(spec, each)))
  if (old?.written === written) return Effect.succeed(old)
  const built = new Map<object, object>()
  const keep: Keep = (part, options) =>
    Effect.gen(function* () {
      const before = old?.built.get(part)
      const apply = before && prepareChange(before, options)
      if (apply !== undefined) changes.push(apply)
      const value = apply === undefined ? yield* part.make(options) : before
      built.set(part, value as object)
      return value as never
    })
  const { options, stage } = describedStage(spec, entry, keep)
  return Effect.map(keep(stage, options), (policy): Slot => ({
    written,
    descriptor: stage,
    policy,
    built
  }))
}

/** Neighbours in shadow run as one list, so that a call which the outer would refuse does not reach the inner. */
const stagesIn = (slots: ReadonlyMap<Entry, Slot>, inShadow: ReadonlyArray<Entry>, shadow: Shadow): Stages => {
  const entries = [...slots.keys()]
  if (!Arr.isNonEmptyArray(entries)) return []
  return Arr.groupWith(entries, (a, b) => inShadow.includes(a) === inShadow.includes(b)).flatMap((neighbours) => {
    const stages = neighbours.flatMap((entry) => stagesOf(slots.get(entry)!.policy))
    if (inShadow.includes(neighbours[0])) return [shadow.of(stages)]
    for (const { reporter } of flatten(stages)) reporter?.setShadow(false)
    return stages
  })
}

/** `spec` has inherited already, and has no `policyProblems`. */
export const makeLivePolicy = (name: string, spec: PolicySpec, format: Format): Effect.Effect<LivePolicy> =>
  Effect.gen(function* () {
    let slots = new Map<Entry, Slot>()
    let stages: Stages = []
    let inShadow: ReadonlyArray<Entry> = []
    const shadow = new Shadow(undefined)
    let hungAfterMillis: number | undefined
    const engineWith = (classify: Classify | undefined) =>
      new Engine([switching(() => stages)], {
        name,
        classify,
        get hungAfterMillis() {
          return hungAfterMillis
        }
      })
    const engine = engineWith(undefined)

    const prepare = (changed: PolicySpec) =>
      Effect.gen(function* () {
        const next: typeof slots = new Map()
        const changes: Array<() => void> = []
        for (const entry of entriesOf(changed, format)) {
          next.set(entry, yield* prepareSlot(changed, entry, slots.get(entry), changes))
        }
        return () => {
          for (const [entry, { descriptor, policy }] of slots) {
            if (next.get(entry)?.descriptor !== descriptor)
              for (const { reporter } of stagesOf(policy)) reporter?.retire()
          }
          slots = next
          const wasInShadow = inShadow
          inShadow = [...next.keys()].filter((entry) => isInShadow(changed, entry))
          if (wasInShadow.some((entry) => !inShadow.includes(entry))) shadow.catchUp()
          stages = stagesIn(next, inShadow, shadow)
          hungAfterMillis = changed.hung_after
          adoptAll(stages, engine.identity)
          for (const change of changes) change()
        }
      })

    const start = yield* prepare(spec)
    start()
    return {
      policy: fromEngine<PolicyError>(engine),
      judgedBy: (classify) => fromEngine(engineWith(classify)),
      prepare,
      close: () => shadow.catchUp()
    }
  })

/** The policy alone, for a caller that will not change it. */
export const buildPolicy = (
  name: string,
  spec: PolicySpec,
  format: Format = standardFormat
): Effect.Effect<Policy<PolicyError>> => Effect.map(makeLivePolicy(name, spec, format), ({ policy }) => policy)
