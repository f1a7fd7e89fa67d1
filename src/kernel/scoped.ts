/**
 * Calls whose result stays in use: a resource until its scope closes, or a stream until it ends. Each attempt has a
 * scope of its own, so one that fails or loses a race frees what it had acquired.
 */
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as ExecutionStrategy from "effect/ExecutionStrategy"
import * as Exit from "effect/Exit"
import * as FiberId from "effect/FiberId"
import * as Scope from "effect/Scope"
import type * as Stream from "effect/Stream"
import type { AnyFiber } from "../compat/fiber.js"
import { uninterruptibleMask } from "../compat/regions.js"
import { type Batch, fromPull, type Pull, toPull } from "../compat/stream.js"
import type { Call, CallContext } from "./call.js"
import { reportTimedOut } from "./callReporter.js"
import { runUntil } from "./childFiber.js"
import { contextOf, currentContext, withContext } from "./context.js"
import type { TimedOut } from "./errors.js"
import { Held } from "./openResult.js"
import { checkOf } from "./options.js"
import type { Cancel } from "./time.js"
import { makeTimedOut } from "./timedOutError.js"
import { withDefectsOf } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

/** Runs work through a policy, with the facts of this call. */
type Run<X> = <A, E, R>(work: Effect.Effect<A, E, R>) => Effect.Effect<A, E | X, R>

const scopedWork = new WeakSet<object>()

/** Whether a call is for a resource or a stream. No stage can answer such a call with a value of its own. */
export const isScoped = (call: Call): boolean => scopedWork.has(call.state.work)

class Resource<A> extends Held {
  value!: A

  constructor(
    readonly call: Call,
    /** The context for whatever runs after the answer. Only an inherited deadline applies then. */
    readonly context: CallContext,
    /** Frees the resource. A failure counts against the dependency. */
    readonly close: (exit: AnyExit) => Effect.Effect<void>
  ) {
    super()
  }
}

/** With `isOwnUse`, a failure of the caller's scope counts against the dependency. */
const acquire = <A, E, R, X>(
  run: Run<X>,
  effect: Effect.Effect<A, E, R>,
  answerOf: (value: A) => AnyExit | undefined,
  isOwnUse: boolean
): Effect.Effect<Resource<A>, E | X, R | Scope.Scope> => {
  const attempt = (fiber: AnyFiber, outer: Scope.Scope, restore: (work: typeof effect) => typeof effect) =>
    Effect.gen(function* () {
      const call = contextOf(fiber).call!
      const context = { ...contextOf(fiber), deadline: call.state.outside.deadline }
      const link = yield* Scope.fork(outer, ExecutionStrategy.sequential)
      const scope = yield* Scope.make()
      let ending: AnyExit | undefined
      const resource = new Resource<A>(call, context, (exit) =>
        Effect.suspend(() => Scope.close(link, (ending = exit)))
      )
      const result = call.keepOpen(resource, resource.close(Exit.interrupt(FiberId.none)))
      yield* Scope.addFinalizerExit(link, (exit) =>
        Effect.ensuring(
          withContext(Scope.close(scope, exit), context),
          Effect.sync(() => result.release(isOwnUse ? exit : ending))
        )
      )
      resource.value = yield* Effect.onError(Scope.extend(restore(effect), scope), (cause) =>
        Effect.ensuring(resource.close(Exit.failCause(cause)), call.discard(Exit.succeed(resource)))
      )
      resource.answer = answerOf(resource.value)
      return resource
    })
  return Effect.flatMap(Effect.scope, (outer) => {
    const work = uninterruptibleMask((restore) =>
      Effect.withFiberRuntime<Resource<A>, E, Exclude<R, Scope.Scope>>((fiber) => attempt(fiber, outer, restore))
    )
    scopedWork.add(work)
    return Effect.map(run(work), (resource) => {
      resource.call.state.isAnswered = true
      return resource
    })
  }) as Effect.Effect<Resource<A>, E | X, R | Scope.Scope>
}

export const scoped = <A, E, R, X>(
  run: Run<X>,
  effect: Effect.Effect<A, E, R>
): Effect.Effect<A, E | X, R | Scope.Scope> =>
  Effect.map(acquire(run, effect, Exit.succeed, true), ({ value }) => value)

export const stream = <A, E, R, X>(
  run: Run<X>,
  source: Stream.Stream<A, E, R>,
  idleTimeout: Duration.DurationInput | undefined
): Stream.Stream<A, E | X | TimedOut, R> =>
  fromPull(
    Effect.suspend(() => {
      const range = { above: 0, infinite: true }
      const idleMillis = checkOf("policy.stream").millis("idleTimeout", idleTimeout ?? Infinity, range)
      const open = Effect.flatMap(toPull(source), (pull) => Effect.map(pull, (first) => ({ first, pull })))
      const opened = acquire(run, open, ({ first }) => first && Exit.succeed(first[0]), false)
      return Effect.map(opened, (resource): Pull<A, E | TimedOut, R> => {
        const { first, pull } = resource.value
        const rest = pullUnder(resource, pull, idleMillis)
        let pulls = 0
        return Effect.suspend(() => (pulls++ > 0 ? rest : first ? Effect.succeed(first) : finished(resource.close)))
      })
    })
  )

/** A merged or buffered stream's scope stays open after its last element, so the resource is closed here. */
const finished = (close: Resource<unknown>["close"]): Effect.Effect<undefined> => Effect.as(close(Exit.void), undefined)

/** Only time spent waiting for the source is idle, so a slow consumer is never taken for a slow dependency. */
const pullUnder = <A, E, R>(
  { call, close, context }: Resource<unknown>,
  pull: Pull<A, E, R>,
  idleMillis: number
): Pull<A, E | TimedOut, R> =>
  uninterruptibleMask((restore) => {
    let isIdle = false
    const finish = (ended: Exit.Exit<Batch<A> | undefined, E>): Pull<A, E | TimedOut, never> => {
      if (ended._tag === "Success") return ended.value === undefined ? finished(close) : ended
      const exit = isIdle && Cause.isInterrupted(ended.cause) ? idleTimedOut(call, idleMillis, ended) : ended
      return Effect.zipRight<void, never, never, Batch<A> | undefined, E | TimedOut, never>(close(exit), exit)
    }
    if (idleMillis === Infinity) {
      return Effect.withFiberRuntime((fiber) => currentContext.during(fiber, context, restore(pull), finish))
    }
    const setTimer = (fiber: AnyFiber, cut: () => void) =>
      afterRunningFor(call, fiber, idleMillis, () => {
        isIdle = true
        cut()
      })
    return runUntil(pull, { context, restore, setTimer, keepsForks: () => true }, finish)
  })

/** A timer that leaves out the time in which this process is paused. */
export const afterRunningFor = (
  { state: { time } }: Call,
  fiber: AnyFiber,
  millis: number,
  task: () => void
): Cancel => {
  const arm = (delayMillis: number, since: number): Cancel =>
    time.setTimer(fiber, delayMillis, () => {
      const lostMillis = Math.min(time.pausedMillisSince(since), delayMillis)
      if (lostMillis > 0) cancel = arm(lostMillis, time.now())
      else task()
    })
  let cancel = arm(millis, time.now())
  return () => cancel()
}

export const idleTimedOut = (call: Call, idleMillis: number, cut: AnyExit): Exit.Exit<never, TimedOut> => {
  reportTimedOut(call, "read")
  const fields = { policy: call.policy, limit: "read", duration: Duration.millis(idleMillis) } as const
  return withDefectsOf(cut, Cause.fail(makeTimedOut(fields, { owner: call.state })))
}
