/**
 * What flows from a caller into everything that it runs. It is one `FiberRef`, because each update of one is costly.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberRef from "effect/FiberRef"
import type * as FiberRefs from "effect/FiberRefs"
import type * as FiberId from "effect/FiberId"
import type { Call } from "./call.js"
import type { Event } from "./events.js"
import { type AnyFiber, timeOf } from "./time.js"
import { ContextRecord, DeadlineRecord, tuple } from "./records.js"

/** How much a call matters when there is not room for all. */
export type Level = "critical" | "high" | "normal" | "low"

/** Most important first. */
export const levels: ReadonlyArray<Level> = ["critical", "high", "normal", "low"]

export interface Deadline {
  /** On the scale of `Time.now`. */
  readonly at: number
  readonly durationMillis: number
  /** Whether it bounds a whole call or one attempt. */
  readonly scope: "overall" | "attempt"
  /** Who set it. A deadline that is derived from another keeps its owner. */
  readonly owner: object
  /** Set by a timer that fired for it, which a simulated clock's rounding can make a nanosecond early. */
  expired: boolean
}

/** Watches every call that one effect makes, for the test kit's timeline. */
export interface Observer {
  event(event: Event): void
  /** Wraps one run of a policy's work, verdict included. It runs uninterruptibly. */
  attempt<A, E, R>(call: Call, attempt: Effect.Effect<A, E, R>): Effect.Effect<A, E, R>
}

export interface CallContext {
  readonly deadline: Deadline | undefined
  readonly priority: Level
  /** The call whose work is running. */
  readonly call: Call | undefined
  readonly mayWait: boolean
  readonly observer?: Observer | undefined
}

const current = FiberRef.unsafeMake<CallContext>(
  { deadline: undefined, priority: "normal", call: undefined, mayWait: true, observer: undefined },
  { join: (parent) => parent }
)

/** In whole nanoseconds, so that an error of rounding cannot make a wait fit that ends exactly at the deadline. */
export const millisLeft = (deadline: Deadline | undefined, now: number): number =>
  deadline === undefined ? Infinity : deadline.expired ? 0 : Math.max(0, Math.round((deadline.at - now) * 1e6) / 1e6)

export const hasPassed = (deadline: Deadline, now: number): boolean => millisLeft(deadline, now) === 0

export const contextOf = (fiber: AnyFiber): CallContext => fiber.getFiberRef(current)

export const readContext = <A>(f: (context: CallContext, now: number) => A): Effect.Effect<A> =>
  Effect.withFiberRuntime<A>((fiber) => Effect.succeed(f(contextOf(fiber), timeOf(fiber).now())))

/** Continues with an effect's exit under another ambient. For uninterruptible code, where it beats `Effect.locally`. */
export const underContext = <A, E, R, B, E2>(
  effect: Effect.Effect<A, E, R>,
  context: CallContext,
  andThen: (exit: Exit.Exit<A, E>) => Effect.Effect<B, E2>
): Effect.Effect<B, E2, R> =>
  Effect.withFiberRuntime<B, E2, R>((fiber) => {
    const putBack = FiberRef.set(current, contextOf(fiber))
    return Effect.matchCauseEffect(
      Effect.flatMap(FiberRef.set(current, context), () => effect),
      {
        onSuccess: (value) => Effect.flatMap(putBack, () => andThen(Exit.succeed(value))),
        onFailure: (cause) => Effect.flatMap(putBack, () => andThen(Exit.failCause(cause)))
      }
    )
  })

export const withContext = <A, E, R>(effect: Effect.Effect<A, E, R>, context: CallContext): Effect.Effect<A, E, R> =>
  Effect.uninterruptibleMask((restore) => underContext(restore(effect), context, (exit) => exit))

/** Writes in place, which spares a copy. Only for the fresh refs of a fiber that has not started. */
export const refsWithContext = (
  refs: FiberRefs.FiberRefs,
  id: FiberId.Runtime,
  context: CallContext
): FiberRefs.FiberRefs => {
  refs.locals.set(current, tuple(tuple(id, context)))
  return refs
}

export const changeContext = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  change: (context: CallContext, now: number) => CallContext
): Effect.Effect<A, E, R> =>
  Effect.withFiberRuntime<A, E, R>((fiber) => withContext(effect, change(contextOf(fiber), timeOf(fiber).now())))

/** What a remote caller sent with its request. */
export interface RemoteCaller {
  readonly timeoutMillis?: number | undefined
  readonly priority?: Level | undefined
}

/** The caller's deadline can only shorten one that is already set. */
export const calledBy = (caller: RemoteCaller, context: CallContext, now: number): CallContext => {
  const durationMillis = caller.timeoutMillis ?? Infinity
  const deadline: Deadline | undefined =
    durationMillis < millisLeft(context.deadline, now)
      ? new DeadlineRecord(now + durationMillis, durationMillis, "overall", caller)
      : context.deadline
  return new ContextRecord(
    deadline,
    caller.priority ?? context.priority,
    context.call,
    context.mayWait,
    context.observer
  )
}

export const withRemoteCaller = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  caller: RemoteCaller
): Effect.Effect<A, E, R> =>
  caller.timeoutMillis === undefined && caller.priority === undefined
    ? effect
    : changeContext(effect, (context, now) => calledBy(caller, context, now))
