/**
 * A policy built from a file, whose stages can change while calls run through it. A stage that stays keeps its state,
 * and a call under way finishes in the stages that it met.
 */
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Scope from "effect/Scope"
import type { BreakerOpen, Overloaded, RateLimited, Throttled, TimedOut } from "../Errors.js"
import { flatten, type Stages, switching } from "../kernel/chain.js"
import type { Entry } from "../kernel/entry.js"
import { type BlockName, withBlocks } from "../kernel/fileBlocks.js"
import type { Given } from "../kernel/optionKinds.js"
import { adoptAll, Engine } from "../kernel/engine.js"
import { fromEngine, type Policy, stagesOf } from "../kernel/policy.js"
import type { Orders } from "../kernel/policyState.js"
import { Shadow } from "../kernel/shadow.js"
import type { Classify } from "../kernel/verdict.js"
import { sharedParts } from "../stages/standard/fileOrder.js"
import { memoryBackend } from "../store/memory.js"
import { makeStore, type Service } from "../store/service.js"
import { Forcing } from "./forcing.js"
import {
  bearsOn,
  describedStage,
  entriesOf,
  type Format,
  isInShadow,
  type PolicySpec,
  phaseLimitsOf,
  sectionOf,
  standardFormat,
  takenBy,
  writtenOf
} from "./format.js"
import { keepIn, type Parts, rejectingAsOverloaded } from "./parts.js"
import { classifyOf } from "./sections.js"

/** Any stage may appear in a later version of the file, so a configured policy has the errors of them all. */
export type PolicyError = TimedOut | BreakerOpen | Throttled | RateLimited | Overloaded

export interface LivePolicy {
  readonly policy: Policy<PolicyError>
  /** The same stages, with the same state, under a `classify` from code. */
  readonly judgedBy: (classify: Classify) => Policy<PolicyError>
  /** Does all that can fail or take time, and yields the function that makes the change. */
  readonly prepare: (spec: PolicySpec, store: Service | undefined) => Effect.Effect<() => void>
  /** Stops what its stages in shadow still do for calls that have ended. */
  readonly close: () => void
}

interface Slot {
  /** All that the stage was made from. */
  readonly written: string
  readonly store: Service | undefined
  readonly stages: Stages
}

/** Neighbours in shadow run as one list, so that a call which the outer would refuse does not reach the inner. */
const stagesIn = (slots: ReadonlyMap<Entry, Slot>, inShadow: ReadonlyArray<Entry>, shadow: Shadow): Stages => {
  const entries = [...slots.keys()]
  if (!Arr.isNonEmptyArray(entries)) return []
  return Arr.groupWith(entries, (a, b) => inShadow.includes(a) === inShadow.includes(b)).flatMap((neighbours) => {
    const stages = neighbours.flatMap((entry) => slots.get(entry)!.stages)
    if (inShadow.includes(neighbours[0])) return [shadow.of(stages)]
    for (const { reporter } of flatten(stages)) reporter?.setShadow(false)
    return stages
  })
}

const reportersOf = (slots: ReadonlyMap<Entry, Slot>) =>
  flatten([...slots.values()].flatMap(({ stages }) => stages)).flatMap(({ reporter }) => reporter ?? [])

/** `spec` has inherited already, and has no `policyProblems`. */
export const makeLivePolicy = (
  name: string,
  spec: PolicySpec,
  firstStore: Service | undefined,
  format: Format
): Effect.Effect<LivePolicy> =>
  Effect.gen(function* () {
    const parts = new Map(format.entries.map((entry): [Entry, Parts] => [entry, new Map()]))
    const shadow = new Shadow(undefined)
    let slots = new Map<Entry, Slot>()
    let stages: Stages = []
    let inShadow: ReadonlyArray<Entry> = []
    let hungAfterMillis: number | undefined
    let repeatable: boolean | undefined
    let classifyStatus: Classify | undefined
    const blocks: Record<BlockName, Given> = { client: {}, server: {}, phases: {} }
    const whole = withBlocks(
      switching(() => stages),
      (block) => blocks[block]
    )
    const engineWith = (classify: Classify | undefined, orders?: Orders) =>
      new Engine(
        [whole],
        {
          name,
          classify: (exit) => classify?.(exit) ?? classifyStatus?.(exit),
          get hungAfterMillis() {
            return hungAfterMillis
          },
          get repeatable() {
            return repeatable
          }
        },
        orders
      )
    const engine = engineWith(undefined)
    const forcing = new Forcing(engine.policyState)

    const prepareSlot = (changed: PolicySpec, entry: Entry, store: Service | undefined, changes: Array<() => void>) => {
      const wholes = format.entries.filter((whole) => whole.defaultsFor !== undefined && bearsOn(changed, whole, entry))
      const written = JSON.stringify(
        [entry, ...wholes, ...wholes.flatMap(takenBy)].map((each) => writtenOf(changed, each))
      )
      const old = slots.get(entry)
      if (old?.written === written && old.store === store) return Effect.succeed(old)
      const keep = keepIn(parts.get(entry)!, store, changes)
      const { options, stage } = describedStage(name, changed, entry, keep)
      const rejects = sharedParts.has(stage) && (options as Given).onStoreFailure === "reject"
      return Effect.map(keep(stage, options), (policy): Slot => {
        return { written, store, stages: rejects ? stagesOf(policy).map(rejectingAsOverloaded) : stagesOf(policy) }
      })
    }

    const prepare: LivePolicy["prepare"] = (changed, store) =>
      Effect.gen(function* () {
        const next: typeof slots = new Map()
        const changes: Array<() => void> = []
        for (const entry of entriesOf(changed, format))
          next.set(entry, yield* prepareSlot(changed, entry, store, changes))
        return () => {
          const staying = reportersOf(next)
          for (const reporter of reportersOf(slots)) if (!staying.includes(reporter)) reporter.retire()
          const wasInShadow = inShadow
          inShadow = [...next.keys()].filter((entry) => isInShadow(changed, entry))
          if (wasInShadow.some((entry) => !inShadow.includes(entry))) shadow.catchUp()
          slots = next
          hungAfterMillis = changed.hung_after
          repeatable = changed.repeatable === "unknown" ? undefined : changed.repeatable
          classifyStatus = classifyOf(sectionOf(changed, "statuses"))
          for (const block of ["client", "server", "phases"] as const) {
            const options = block === "phases" ? { ...phaseLimitsOf(changed) } : sectionOf(changed, block)
            if (JSON.stringify(options) !== JSON.stringify(blocks[block])) blocks[block] = options
          }
          for (const change of changes) change()
          stages = stagesIn(next, inShadow, shadow)
          adoptAll(stages, engine.policyState)
          forcing.follow(changed.force, stages)
        }
      })

    const judgedBy: LivePolicy["judgedBy"] = (classify) => fromEngine(engineWith(classify, engine.policyState.orders))

    const start = yield* prepare(spec, firstStore)
    start()
    return { policy: fromEngine<PolicyError>(engine), judgedBy, prepare, close: () => shadow.catchUp() }
  })

/** The policy alone, for a caller that will not change it. Without a `store`, it has one of its own in memory. */
export const buildPolicy = (
  name: string,
  spec: PolicySpec,
  format: Format = standardFormat,
  store?: Service
): Effect.Effect<Policy<PolicyError>> =>
  Effect.gen(function* () {
    // A store in memory holds nothing that needs closing.
    const used = store ?? (yield* Scope.extend(makeStore(memoryBackend()), yield* Scope.make()))
    return (yield* makeLivePolicy(name, spec, used, format)).policy
  })
