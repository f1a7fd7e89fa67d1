/**
 * A policy built from a file, whose stages can change while calls run through it. A stage that stays keeps its state,
 * and a call under way finishes in the stages that it met.
 */
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import type { BreakerOpen, Overloaded, RateLimited, Throttled, TimedOut } from "../Errors.js"
import { type Link, switching } from "../kernel/chain.js"
import type { Classify } from "../kernel/verdict.js"
import { adoptAll, Engine, fromEngine, linksOf, type Policy } from "../kernel/policy.js"
import { prepareChange } from "../kernel/reconfigure.js"
import { RetryBudget } from "../stages/retry/RetryBudget.js"
import { type Constructor, type StandardKey, type StandardStage, standardStages } from "../stages/standard/order.js"
import type { PolicySpec } from "./policySchema.js"
import { type BudgetConstructor, budgetConstructorFor, codeOptions, writtenOptions } from "./stageOptions.js"

/** Any stage may appear in a later version of the file, so a configured policy has the errors of them all. */
export type PolicyError = TimedOut | BreakerOpen | Throttled | RateLimited | Overloaded

export interface LivePolicy {
  readonly policy: Policy<PolicyError>
  /** The same stages, with the same state, under a `classify` from code. */
  readonly judgedBy: (classify: Classify) => Policy<PolicyError>
  /** Does all that can fail or take time, and yields the function that makes the change. */
  readonly prepare: (spec: PolicySpec) => Effect.Effect<() => void>
}

interface Built<A, Make> {
  readonly value: A
  readonly make: Make
  readonly apply: () => void
}

interface Slot extends Built<Policy<unknown>, Constructor> {
  /** A retry is built anew around the budget that it had. */
  readonly budget: Built<RetryBudget, BudgetConstructor> | undefined
}

const nothing = () => {}

/** What was there with new options, if it can take them, or else a new one. */
const renew = <A extends object, Make extends (options: never) => Effect.Effect<A, unknown, unknown>>(
  old: Built<A, Make> | undefined,
  make: Make,
  options: unknown
): Effect.Effect<Built<A, Make>> => {
  const apply = old?.make === make ? prepareChange(old.value, options) : undefined
  if (apply !== undefined) return Effect.succeed({ value: old!.value, make, apply })
  return Effect.map(make(options as never) as Effect.Effect<A>, (value) => ({ value, make, apply: nothing }))
}

const prepareSlot = (stage: StandardStage, written: unknown, old: Slot | undefined): Effect.Effect<Slot> =>
  Effect.gen(function* () {
    let options = codeOptions(stage.key, written)
    let budget: Slot["budget"]
    if (stage.key === "retry" && Predicate.isRecord(written) && written.budget !== false) {
      const given = Predicate.isRecord(written.budget) ? written.budget : undefined
      // As in code, a retry that describes no budget uses the one from `RetryBudget.layer`.
      if (given !== undefined || Option.isNone(yield* Effect.serviceOption(RetryBudget))) {
        budget = yield* renew(old?.budget, budgetConstructorFor(given ?? {}), given ?? {})
        options = { ...(options as object), budget: Effect.succeed(budget.value) }
      }
    }
    return { ...(yield* renew(old, stage.constructorFor(options), options)), budget }
  })

/** `spec` has inherited already, and has no `policyProblems`. */
export const makeLivePolicy = (name: string, spec: PolicySpec): Effect.Effect<LivePolicy> =>
  Effect.gen(function* () {
    let slots = new Map<StandardKey, Slot & { readonly written: string }>()
    let links: ReadonlyArray<Link> = []
    let hungAfterMillis: number | undefined
    const engineWith = (classify: Classify | undefined) =>
      new Engine([switching(() => links)], {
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
        for (const stage of standardStages) {
          const options = writtenOptions(changed, stage.key)
          if (options === undefined) continue
          const written = JSON.stringify(options)
          let slot = slots.get(stage.key)
          if (slot?.written !== written) {
            slot = { ...(yield* prepareSlot(stage, options, slot)), written }
            changes.push(slot.budget?.apply ?? nothing, slot.apply)
          }
          next.set(stage.key, slot)
        }
        return () => {
          for (const [key, { make, value }] of slots) {
            if (next.get(key)?.make !== make) for (const { reporter } of linksOf(value)) reporter?.retire()
          }
          slots = next
          links = [...next.values()].flatMap(({ value }) => linksOf(value))
          hungAfterMillis = changed.hung_after
          adoptAll(links, engine.identity)
          for (const change of changes) change()
        }
      })

    const start = yield* prepare(spec)
    start()
    return {
      policy: fromEngine<PolicyError>(engine),
      judgedBy: (classify) => fromEngine(engineWith(classify)),
      prepare
    }
  })

/** The policy alone, for a caller that will not change it. */
export const buildPolicy = (name: string, spec: PolicySpec): Effect.Effect<Policy<PolicyError>> =>
  Effect.map(makeLivePolicy(name, spec), ({ policy }) => policy)
