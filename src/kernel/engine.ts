/**
 * The engine of every policy but a timeout by itself. It joins a list of stages, and gathers their events and health.
 */
import * as Effect from "effect/Effect"
import type * as Stream from "effect/Stream"
import { watchRequests } from "../compat/batching.js"
import { checkForks } from "../compat/checkFibers.js"
import { BareEngine } from "./bareEngine.js"
import type { Tagged } from "./callReporter.js"
import { chain, flatten, type Stages, type Step } from "./chain.js"
import { type Event, isPolicyEvent, type Listener } from "./events.js"
import { eventStream } from "./eventStream.js"
import { failureRules } from "./failureRules.js"
import { type Problem, problemIf } from "./health.js"
import { type Orders, type PolicySettings, PolicyState } from "./policyState.js"
import { perform } from "./work.js"

export class Engine extends BareEngine {
  override readonly events: Stream.Stream<Event> = eventsOf(this, isPolicyEvent)

  constructor(stages: Stages, settings: PolicySettings, orders?: Orders) {
    const policyState = new PolicyState(settings, stages.at(-1)?.explain?.().forbidsWaiting === true, orders)
    super(stages, policyState, enterUnlessPaused(stages, policyState), failureRules)
    checkForks()
    watchRequests()
    policyState.healthChecks.add((now) => problemsOf(flatten(stages), now))
    // An unnamed policy waits for its first call, since it may yet become part of a named one.
    if (settings.name !== undefined) this.startReporting()
  }

  protected override startReporting(): void {
    adoptAll(this.stages, this.policyState)
    super.startReporting()
  }

  override subscribe(listener: Listener): () => void {
    const reporters = () => flatten(this.stages).flatMap(({ reporter }) => reporter ?? [])
    const unsubscribe = super.subscribe(listener)
    for (const { listeners } of reporters()) listeners.add(listener)
    return () => {
      unsubscribe()
      for (const { listeners } of reporters()) listeners.delete(listener)
    }
  }
}

export const eventsOf = (engine: BareEngine, isWanted: (event: Tagged) => boolean): Stream.Stream<Event> =>
  eventStream((listener) =>
    engine.subscribe((event) => {
      if (isWanted(event)) listener(event)
    })
  )

/** Has the stages report their gauges under this policy's name. A second stage of one kind gets a number in its label. */
export const adoptAll = (stages: Stages, policyState: PolicyState): void => {
  const seen = new Map<string, number>()
  for (const { name, reporter } of flatten(stages)) {
    const count = (seen.get(name) ?? 0) + 1
    seen.set(name, count)
    reporter?.adopt(policyState.name, policyState.settings.name !== undefined, count === 1 ? name : `${name}-${count}`)
    reporter?.startAtZero(policyState.name)
    for (const listener of policyState.listeners) reporter?.listeners.add(listener)
  }
}

/** If the policy has a timeout, that stage waits for a pause instead, so that the wait counts towards it. */
const enterUnlessPaused = (stages: Stages, policyState: PolicyState): Step => {
  const enter = chain(stages, perform)
  return (call) => {
    const { pause } = policyState
    return pause === undefined || flatten(stages).some(({ explain }) => explain?.().timeLimit !== undefined)
      ? enter(call)
      : Effect.flatMap(pause.wait(call), () => enter(call))
  }
}

const problemsOf = (stages: Stages, now: number): ReadonlyArray<Problem> => {
  const isStoreAway = stages.some(({ state }) => state?.(now).storeAvailable === false)
  return [
    ...stages.flatMap(({ health }) => health?.(now) ?? []),
    ...problemIf(isStoreAway, "degraded", "the shared store is unavailable")
  ]
}
