/**
 * An operator will not switch on a limit whose effect is unknown. Stages in shadow decide on a copy of each call and
 * report as usual, while the call itself goes past them untouched.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import * as Scope from "effect/Scope"
import { afterwards, flatten, type StageDefinition, type Stages } from "./chain.js"
import type { Listener } from "./events.js"
import { warningsIn } from "./explain.js"
import { PolicyState } from "./policyState.js"
import { ShadowCall } from "./shadowCall.js"
import type { Cancel } from "./time.js"
import { type Classify, defectsOf } from "./verdict.js"
import { withCharge } from "./views.js"

/** A copy can still wait in a queue after its real call has ended. These bound how many do, and for how long. */
const MOST_BEHIND = 10_000
const LONGEST_BEHIND_MILLIS = 600_000

/** A policy as its stages in shadow see it. What they report through it is marked. */
class ShadowPolicy extends PolicyState {
  override readonly listeners: Set<Listener>

  constructor(
    private readonly real: PolicyState,
    classify: Classify | undefined
  ) {
    super({ name: real.name, classify, hungAfterMillis: undefined }, false, undefined, true)
    this.listeners = real.listeners
    this.startAtZero()
  }

  override hungAfterMillis(): number {
    return this.real.hungAfterMillis()
  }
}

/** A stage as snapshots and explanations show it in shadow: it adds nothing to a call's time or load. */
const shown = (stage: StageDefinition<unknown>): StageDefinition<unknown> => ({
  name: stage.name,
  run: stage.run,
  reporter: stage.reporter,
  settings: () => ({ ...stage.settings?.(), shadow: true }),
  state: (now) => stage.state?.(now) ?? {},
  explain: () => ({ waitMillis: 0, warnings: (around) => warningsIn(stage.name, stage.explain?.() ?? {}, around) })
})

export class Shadow {
  /** The copies whose calls have ended, each with its timer. */
  readonly #behind = new Map<ShadowCall, Cancel>()
  readonly #policies = new WeakMap<PolicyState, ShadowPolicy>()
  #hasLoggedDefect = false

  /** `classify` judges the copies alone. */
  constructor(private readonly classify: Classify | undefined) {}

  /** One stage that runs these in shadow, as one list. */
  of(stages: Stages): StageDefinition {
    const mark = () => flatten(stages).forEach(({ reporter }) => reporter?.setShadow(true))
    mark()
    return {
      name: "shadow",
      cooperative: true,
      members: () => flatten(stages).map(shown),
      run: (next, call) =>
        Effect.withFiberRuntime((fiber) => {
          // A reload may have changed the members of a group.
          if (stages.some(({ members }) => members !== undefined)) mark()
          const { policy, time } = call.state
          const copy = new ShadowCall(call, fiber)
          let hasEnded = false
          copy.start(fiber, stages, this.#policyFor(policy), this.#behind.size < MOST_BEHIND, (exit) => {
            hasEnded = true
            this.#behind.get(copy)?.()
            this.#behind.delete(copy)
            return exit === undefined ? Effect.void : this.#logDefect(policy.name, exit)
          })
          const follow = () => {
            if (hasEnded) return
            if (this.#behind.size >= MOST_BEHIND) return copy.stop()
            this.#behind.set(
              copy,
              time.setTimer(fiber, LONGEST_BEHIND_MILLIS, () => copy.stop())
            )
          }
          return afterwards(next(withCharge(call, copy.charge)), (exit) =>
            hasEnded ? undefined : copy.answer(exit, follow)
          )
        })
    }
  }

  /** Ends the copies whose calls have ended, so that no real call waits behind them. */
  catchUp(): void {
    for (const copy of [...this.#behind.keys()].reverse()) copy.stop()
  }

  #policyFor(real: PolicyState): ShadowPolicy {
    let policy = this.#policies.get(real)
    if (policy === undefined) this.#policies.set(real, (policy = new ShadowPolicy(real, this.classify)))
    return policy
  }

  #logDefect(policy: string, exit: Exit.Exit<unknown, unknown>): Effect.Effect<void> {
    const [defect] = this.#hasLoggedDefect ? [] : defectsOf(exit)
    if (defect === undefined) return Effect.void
    this.#hasLoggedDefect = true
    return Effect.logError(`${policy} (shadow): a defect would have failed a call; later ones are not logged`, defect)
  }
}

/** If there is a scope, its end stops the copies that still wait, which would keep the process alive. */
export const makeShadow = (classify?: Classify): Effect.Effect<Shadow> =>
  Effect.gen(function* () {
    const shadow = new Shadow(classify)
    const scope = yield* Effect.serviceOption(Scope.Scope)
    if (Option.isSome(scope)) {
      yield* Scope.addFinalizer(
        scope.value,
        Effect.sync(() => shadow.catchUp())
      )
    }
    return shadow
  })
