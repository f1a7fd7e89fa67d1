/**
 * Reads and changes the `CallContext` of the running fiber. The context is a single fiber ref, because updates are slow.
 */
import * as Effect from "effect/Effect"
import { isResolving } from "../compat/batching.js"
import { checkForks } from "../compat/checkFibers.js"
import { type AnyFiber, dropperOf, FiberLocal, processWide, reset } from "../compat/fiber.js"
import { isBoundTo } from "../compat/forks.js"
import { uninterruptibleMask } from "../compat/regions.js"
import type { Call, CallContext, Observer } from "./call.js"
import { type Deadline, type DeadlineOwner, DeadlineRecord, inForce, isLongPast, millisLeft } from "./deadline.js"
import type { Level } from "./priority.js"
import { timeOf } from "./time.js"

export type { CallContext, Observer } from "./call.js"
export { type Deadline, millisLeft } from "./deadline.js"
export { type Level, levels } from "./priority.js"

export class ContextRecord implements CallContext {
  constructor(
    readonly deadline: Deadline | undefined,
    readonly priority: Level,
    readonly call: Call | undefined,
    readonly mayWait: boolean,
    readonly observer: Observer | undefined
  ) {}
}

/** It is compared by identity, so copies of this package in one process share it. */
export const NO_CONTEXT: CallContext = processWide<CallContext>("effect-resilience/NoContext/v1", () => ({
  deadline: undefined,
  priority: "normal",
  call: undefined,
  mayWait: true,
  observer: undefined
}))

/**
 * Copies of this package in one process share this ref, so that none repeats another's unrepeatable write. `repeats.ts`
 * names the members of a call that this takes. All others may change between versions.
 */
export const currentContext: FiberLocal<CallContext> = new FiberLocal("effect-resilience/CallContext/v1", NO_CONTEXT)

const dropWhenEnded = /* @__PURE__ */ dropperOf(currentContext)

/** A daemon, or a resource that was built during a call, keeps that call's context. It must not time out for ever. */
export const contextOf = (fiber: AnyFiber): CallContext => {
  const context = currentContext.get(fiber)
  let { deadline } = context
  while (deadline?.owner.hasEnded === true && isLongPast(deadline, timeOf(fiber).now())) deadline = deadline.outer
  return deadline === context.deadline ? context : { ...context, deadline }
}

export const readContext = <A>(f: (context: CallContext, now: number) => A): Effect.Effect<A> =>
  Effect.withFiberRuntime<A>((fiber) => Effect.succeed(f(contextOf(fiber), timeOf(fiber).now())))

export const changeContext = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  change: (context: CallContext, now: number) => CallContext
): Effect.Effect<A, E, R> =>
  uninterruptibleMask((restore) =>
    Effect.withFiberRuntime<A, E, R>((fiber) =>
      currentContext.during(fiber, change(contextOf(fiber), timeOf(fiber).now()), restore(effect), (exit) => exit)
    )
  )

export const withContext = <A, E, R>(effect: Effect.Effect<A, E, R>, context: CallContext): Effect.Effect<A, E, R> =>
  changeContext(effect, () => context)

/**
 * Runs an effect without a deadline. Background work also leaves the call that started it. Work that the call waits
 * for stays a part of the call, or a retry could repeat its writes.
 */
export const detach = <A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  uninterruptibleMask((restore) =>
    Effect.withFiberRuntime<A, E, R>((fiber) => {
      checkForks()
      const outer = contextOf(fiber)
      const workFiber = outer.call?.fiber
      if (workFiber !== undefined) for (const each of [workFiber, fiber]) dropWhenEnded(each)
      const isBound =
        workFiber === undefined || isResolving(fiber)
          ? Effect.succeed(workFiber !== undefined)
          : isBoundTo(workFiber, fiber)
      return Effect.flatMap(isBound, (isAwaited) =>
        withoutDeadline(restore(effect), isAwaited ? outer : withoutCall(outer))
      )
    })
  )

/** A function of its own, since a closure inside `detach` would keep the call in memory while the effect runs. */
const withoutDeadline = <A, E, R>(effect: Effect.Effect<A, E, R>, context: CallContext): Effect.Effect<A, E, R> => {
  const cleared = { ...context, deadline: undefined }
  return Effect.ensuring(
    Effect.zipRight(reset(currentContext, cleared), effect),
    Effect.suspend(() => {
      // Whatever still runs under this context was forked by the effect, and is background work from here on.
      Object.assign(cleared, withoutCall(cleared))
      return currentContext.set(context)
    })
  )
}

const withoutCall = (context: CallContext): CallContext => {
  if (context === NO_CONTEXT) return context
  const deadline = inForce(context.deadline)
  return { ...context, deadline: deadline && { ...deadline, owner: {} }, call: undefined, mayWait: true }
}

/** What a remote caller sent with its request. */
export interface RemoteCaller extends DeadlineOwner {
  readonly timeoutMillis?: number | undefined
  readonly priority?: Level | undefined
}

/** The caller's deadline can only shorten one that is already set. */
export const calledBy = (caller: RemoteCaller, context: CallContext, now: number): CallContext => {
  const durationMillis = caller.timeoutMillis ?? Infinity
  const deadline: Deadline | undefined =
    durationMillis < millisLeft(context.deadline, now)
      ? new DeadlineRecord(now + durationMillis, durationMillis, "overall", caller, context.deadline)
      : context.deadline
  const priority = caller.priority ?? context.priority
  return new ContextRecord(deadline, priority, context.call, context.mayWait, context.observer)
}

/** For a server whose answer has begun to stream: its timeouts and its caller's deadline end here. */
export const liftDeadline = (call: Call): void => {
  const { state } = call
  state.isAnswered = true
  const owner = state.outside.deadline?.owner
  // Only a remote caller's deadline is lifted here. An enclosing call lifts its own.
  if (owner !== undefined && !("outside" in owner)) owner.isAnswered = true
}
