/**
 * The copy of a call that stages in shadow decide on. It has a fiber and a state of its own, so nothing that they do
 * reaches the real call. Its work is a stand-in, which takes as long as the real work and ends as that did.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberId from "effect/FiberId"
import { type AnyFiber, interrupt } from "../compat/fiber.js"
import { ChildFiber } from "../compat/forks.js"
import { EagerScheduler } from "../compat/scheduler.js"
import { Attempt } from "./attempt.js"
import type { Call, CallContext, Charge, Restore, SharedState, TransportHooks } from "./call.js"
import { CallState } from "./callState.js"
import { CallView } from "./callView.js"
import { afterwards, chain, type Stages, withExit } from "./chain.js"
import { contextOf, currentContext } from "./context.js"
import type { OpenResult } from "./openResult.js"
import type { PolicyState } from "./policyState.js"
import { failureRules } from "./failureRules.js"
import { DeadlineRecord } from "./deadline.js"
import { sleep } from "./time.js"
import { isInterruption, payloadOf, type Verdict } from "./verdict.js"
import { perform } from "./work.js"

type AnyExit = Exit.Exit<unknown, unknown>
type AnyEffect = Effect.Effect<unknown, unknown, unknown>

/** A stage that would repeat a call without end is stopped here. */
const MOST_REPEATS = 16

class ShadowState extends CallState {
  override outwards(): ReadonlyArray<SharedState> {
    return [this]
  }
}

/** How the real call was answered. */
interface Answer {
  readonly exit: AnyExit
  readonly verdict: Verdict
  readonly retryAfterMillis: number
  readonly at: number
  readonly isOpen: boolean
}

export class ShadowCall {
  readonly #real: Call
  readonly #scheduler: EagerScheduler
  readonly #enteredAt: number
  #fiber!: AnyFiber
  #state!: SharedState
  #answer: Answer | undefined
  #release: { readonly verdict: Verdict; readonly at: number } | undefined
  #wake: (() => void) | undefined
  #isEntering = true
  /** The attempt that stands for the real one, and how long the stages held it back. */
  #first: Call | undefined
  #delayMillis = 0
  #isAnswered = false
  #result: OpenResult | undefined
  #repeats = 0
  /** The true costs that the work has given, until the copy has been charged. */
  #unsettled: Map<string | undefined, number> | undefined

  constructor(real: Call, parent: AnyFiber) {
    this.#real = real
    this.#scheduler = new EagerScheduler(parent)
    this.#enteredAt = real.now()
  }

  /** Takes the copy as far through the stages as it gets without waiting. `onEnd` is told of a failure of their own. */
  start(
    parent: AnyFiber,
    stages: Stages,
    policy: PolicyState,
    mayWait: boolean,
    onEnd: (exit: AnyExit | undefined) => Effect.Effect<void>
  ): void {
    const { observer, priority } = this.#real.state.outside
    const context: CallContext = {
      deadline: undefined,
      priority,
      call: undefined,
      mayWait: mayWait && this.#real.mayWait,
      observer: observer && { event: (event) => observer.event(event), attempt: (_, attempt) => attempt }
    }
    const run = Effect.uninterruptibleMask((restore) =>
      Effect.withFiberRuntime<void, never, unknown>((fiber) => {
        const view = this.#open(policy, fiber, context, restore)
        return withExit(chain(stages, (call) => this.#attempt(call))(view), (exit) =>
          withExit(restore(this.#awaitRelease()), () => {
            for (const result of view.state.openResults?.values() ?? []) result.release()
            return onEnd(this.#isAnswered ? undefined : exit)
          })
        )
      })
    )
    this.#fiber = this.#fork(parent, run, context)
    this.#isEntering = false
  }

  /**
   * Tells the copy how the real call ended. Unless the stages held it back, they have counted it when this returns, so
   * that the caller's next call meets the state that it would have met.
   */
  answer(exit: AnyExit, onRelease: () => void): void {
    const real = this.#real
    const isOpen = real.state.openResultOf(payloadOf(exit))?.isReleased === false
    const verdict = real.verdict(exit)
    this.#answer = { exit, verdict, retryAfterMillis: real.retryAfterMillis(exit), at: real.now(), isOpen }
    // From here on, a timeout is one that only the stages in shadow would have caused.
    if (this.#state !== undefined && real.remainingMillis() > 0) this.#state.reported = undefined
    if (isInterruption(exit)) this.stop()
    else this.#scheduler.runNow(() => this.#wake?.())
    real.whenReleased(exit, (last) => {
      this.#release = { verdict: last, at: real.now() }
      if (isOpen) this.#scheduler.runNow(() => this.#wake?.())
      onRelease()
    })
  }

  /** Passes the work's `RateLimit.settle` on to the copy. It counts no unit, so the real limits further out get it too. */
  get charge(): Charge {
    return {
      outer: this.#real.charge,
      counts: () => false,
      reset: () =>
        Effect.withFiberRuntime<void>((fiber) => {
          const first = this.#first
          for (let charge = first?.charge; charge !== undefined; charge = charge.outer) {
            this.#fork(fiber, charge.reset(), first!.state.outside)
          }
          return Effect.void
        }),
      settle: (_, amounts) =>
        Effect.withFiberRuntime<void>((fiber) => {
          this.#unsettled = new Map([...(this.#unsettled ?? []), ...amounts])
          this.#settle(fiber)
          return Effect.void
        })
    }
  }

  #settle(parent: AnyFiber): void {
    const [first, amounts] = [this.#first, this.#unsettled]
    if (first === undefined || amounts === undefined) return
    this.#unsettled = undefined
    for (let { charge } = first; charge !== undefined; charge = charge.outer) {
      this.#fork(parent, charge.settle(first.record, amounts), first.state.outside)
    }
  }

  #fork(parent: AnyFiber, effect: Effect.Effect<void, never, unknown>, context: CallContext): AnyFiber {
    let child!: AnyFiber
    this.#scheduler.runNow(() => {
      child = new ChildFiber(parent, this.#scheduler.provide(effect), currentContext, context).fiber
    })
    return child
  }

  /** Ends the copy as if its caller had left. */
  stop(): void {
    this.#scheduler.runNow(() => interrupt(this.#fiber))
  }

  #open(policy: PolicyState, fiber: AnyFiber, context: CallContext, restore: Restore): Call {
    const real = this.#real
    const work = Effect.withFiberRuntime<unknown, unknown>((own) => this.#standIn(contextOf(own).call!))
    const state = (this.#state = new ShadowState(policy, work, fiber, undefined, failureRules))
    const { deadline } = real
    if (deadline !== undefined) {
      const owner = deadline.owner === real.state ? state : {}
      state.reported = new DeadlineRecord(deadline.at, deadline.durationMillis, deadline.scope, owner, undefined)
      Object.assign(state, { outside: { ...context, deadline: state.reported } })
    }
    const transport: TransportHooks = {
      classify: () => {
        if (this.#isAnswered) return this.#answer!.verdict
        return real.workStartedAt === undefined ? "ignore" : undefined
      },
      retryAfterMillis: () => (this.#isAnswered ? this.#answer!.retryAfterMillis : 0),
      isPacedByCaller: () => real.isPacedByCaller,
      enforceDeadline: real.isOverdue(Infinity)
    }
    const view = CallView.open(state, { ...real.facts, classify: undefined, transport }, restore)
    view.defaultRepeatable = real.repeatable
    view.record = new Attempt(real.attempt, real.record.outer && view.record, undefined)
    return view
  }

  /** A second attempt never really ran, so its verdict is `ignore`, and the stages further out get that of the first. */
  #attempt(view: Call): AnyEffect {
    return afterwards(
      Effect.suspend(() => perform(view)),
      (exit) => {
        if (view === this.#first || !this.#isAnswered || view.workStartedAt === undefined) return
        view.record.recordResult(exit, "ignore")
        this.#first!.record.recordResult(exit, this.#answer!.verdict)
      }
    )
  }

  #standIn(view: Call): Effect.Effect<unknown, unknown> {
    if (this.#first !== undefined) {
      const hasFailed = this.#isAnswered && this.#answer!.verdict !== "success"
      return hasFailed && ++this.#repeats <= MOST_REPEATS ? this.#answer!.exit : Exit.interrupt(FiberId.none)
    }
    this.#first = view
    if (!this.#isEntering) this.#delayMillis = view.now() - this.#enteredAt
    return Effect.flatMap(
      this.#after(() => this.#answer),
      ({ exit, isOpen }) => {
        const { gaveUp, unrepeatableStarts, unsafeStarts } = this.#real.state
        Object.assign(view.state, { gaveUp, unrepeatableStarts, unsafeStarts })
        this.#isAnswered = true
        this.#settle(view.state.fiber)
        if (isOpen) this.#result = view.keepOpen(payloadOf(exit))
        return exit
      }
    )
  }

  #awaitRelease(): Effect.Effect<void> {
    const result = this.#result
    if (result === undefined || result.isReleased) return Effect.void
    return Effect.map(
      this.#after(() => this.#release),
      ({ verdict }) => {
        if (verdict !== this.#answer!.verdict) result.lateVerdict = verdict
      }
    )
  }

  /** Waits for the real call's answer or release, and then for as long as the stages in shadow delayed the copy. */
  #after<Moment extends { readonly at: number }>(momentOf: () => Moment | undefined): Effect.Effect<Moment> {
    const known = Effect.async<void>((resume) => {
      this.#wake = () => resume(Effect.void)
      if (momentOf() !== undefined) this.#wake()
    })
    return Effect.flatMap(known, () => {
      const moment = momentOf()!
      const leftMillis = moment.at + this.#delayMillis - this.#real.now()
      return leftMillis > 0 ? Effect.as(sleep(leftMillis), moment) : Effect.succeed(moment)
    })
  }
}
