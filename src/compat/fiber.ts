/**
 * Fibers as Effect 3 keeps them, and their refs. `checkFibers.ts` tries each private part at start.
 */
import * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as FiberId from "effect/FiberId"
import * as FiberRef from "effect/FiberRef"
import * as FiberRefs from "effect/FiberRefs"
import { globalValue } from "effect/GlobalValue"
import * as Option from "effect/Option"
import * as Runtime from "effect/Runtime"
import * as RuntimeFlags from "effect/RuntimeFlags"
import type * as Scheduler from "effect/Scheduler"
import type * as Tracer from "effect/Tracer"
import { withExit } from "./regions.js"

export type AnyFiber = Fiber.RuntimeFiber<unknown, unknown>

export interface ForkScope {
  readonly parent?: AnyFiber
}

interface Internals {
  readonly currentRuntimeFlags: RuntimeFlags.RuntimeFlags
  /** Unlike `getFiberRefs`, it does not copy the refs to write the flags into them. */
  _fiberRefs: FiberRefs.FiberRefs
  currentScheduler: Scheduler.Scheduler
  readonly _children: ReadonlySet<AnyFiber> | null
  start(effect: unknown): void
  /** Like `start`, but from the scheduler. */
  resume(effect: unknown): void
  setFiberRefs(refs: FiberRefs.FiberRefs): void
  scope(): ForkScope
  unsafeDeleteFiberRef<A>(ref: FiberRef.FiberRef<A>): void
  transferChildren(scope: ForkScope): void
}

/** `batching.ts` reads the last one. */
export const PRIVATE_MEMBERS: ReadonlyArray<keyof Internals | "_steps"> = [
  "currentRuntimeFlags",
  "_fiberRefs",
  "_children",
  "start",
  "resume",
  "setFiberRefs",
  "scope",
  "unsafeDeleteFiberRef",
  "transferChildren",
  "_steps"
]

export const internalsOf = (fiber: AnyFiber): Internals => fiber as unknown as Internals

/** One value for the whole process, even if it has loaded this package twice. */
export const processWide = <A>(name: string, make: () => A): A => globalValue(Symbol.for(name), make)

/** A reader of one of Effect's own refs, which it does not export. It is looked up at the first reading. */
export const privateRef = <A>(name: string): ((fiber: AnyFiber) => A) => {
  let ref: FiberRef.FiberRef<A> | undefined
  const missing = () => {
    throw new Error(`Effect has no fiber ref "${name}"`)
  }
  return (fiber) => fiber.getFiberRef((ref ??= processWide<FiberRef.FiberRef<A>>(`effect/FiberRef/${name}`, missing)))
}

export const runningFiber = (): AnyFiber | undefined => Option.getOrUndefined(Fiber.getCurrentFiber())

export const exitOf = <A, E>(fiber: Fiber.RuntimeFiber<A, E>): Exit.Exit<A, E> | undefined =>
  fiber.unsafePoll() ?? undefined

export const spanOf = (fiber: AnyFiber): Tracer.AnySpan | undefined => fiber.currentSpan

export const servicesOf = (fiber: AnyFiber): Context.Context<never> => fiber.currentContext

export const isInterruptible = (fiber: AnyFiber): boolean =>
  RuntimeFlags.interruption(internalsOf(fiber).currentRuntimeFlags)

/** An ended fiber with the clock and scheduler of the running one, for setting timers later. */
export const frozenFiber: Effect.Effect<AnyFiber> = /* @__PURE__ */ Effect.forkDaemon(Effect.void)

/** It does not wait: the fiber acts on it in a task of its own scheduler. */
export const interrupt = (fiber: AnyFiber, by?: AnyFiber): void => fiber.unsafeInterruptAsFork(by?.id() ?? FiberId.none)

export const firstError = <E>(cause: Cause.Cause<E>): E | undefined =>
  cause._tag === "Fail" ? cause.error : Option.getOrUndefined(Cause.failureOption(cause))

/** The cause in the wrapper that `Effect.runPromise` rejects with. */
export const causeOfRejection = (reason: unknown): Cause.Cause<unknown> | undefined =>
  Runtime.isFiberFailure(reason) ? reason[Runtime.FiberFailureCauseId] : undefined

const tuple = <Items extends Array<unknown>>(...items: Items): Items => items

/** A ref's value as Effect keeps it, made without literals, which V8 may allocate in its old generation. */
export const stackOf = <A>(id: FiberId.Runtime, value: A): [[FiberId.Runtime, A]] => tuple(tuple(id, value))

/** A value that a fiber's forks inherit, and that they never hand back. */
export class FiberLocal<A> {
  readonly ref: FiberRef.FiberRef<A>

  constructor(name: string, initial: A) {
    this.ref = processWide(name, () => FiberRef.unsafeMake(initial, { join: (parent) => parent }))
  }

  get(fiber: AnyFiber): A {
    return fiber.getFiberRef(this.ref)
  }

  set(value: A): Effect.Effect<void> {
    return FiberRef.set(this.ref, value)
  }

  /** Runs an effect under another value, at less cost than `Effect.locally`. `fiber` must run it at once, uninterruptibly. */
  during<B, E, R, C, E2>(
    fiber: AnyFiber,
    value: A,
    effect: Effect.Effect<B, E, R>,
    andThen: (exit: Exit.Exit<B, E>) => Effect.Effect<C, E2>
  ): Effect.Effect<C, E2, R> {
    const before = internalsOf(fiber)._fiberRefs
    const written = this.#write(fiber, value)
    return withExit(effect, (exit) => {
      // After a batch of requests, the effect goes on in another fiber.
      const last = runningFiber()!
      if (internalsOf(last)._fiberRefs === written) internalsOf(last).setFiberRefs(before)
      else this.#write(last, FiberRefs.getOrDefault(before, this.ref))
      return andThen(exit)
    })
  }

  #write(fiber: AnyFiber, value: A): FiberRefs.FiberRefs {
    const refs = FiberRefs.unsafeMake(new Map())
    // `new Map(locals)` would make an iterator, and a pair for each entry.
    internalsOf(fiber)._fiberRefs.locals.forEach((stack, ref) => refs.locals.set(ref, stack))
    refs.locals.set(this.ref, stackOf(fiber.id(), value))
    internalsOf(fiber).setFiberRefs(refs)
    return refs
  }
}

/** Like `local.set`, and also lets go of the values of the fiber's ancestors, which Effect keeps beneath its own. */
export const reset = <A>(local: FiberLocal<A>, value: A): Effect.Effect<void> =>
  Effect.zipRight(FiberRef.delete(local.ref), local.set(value))

/** Makes a function that drops a fiber's value at its end. A fork keeps its parent in memory, and would keep the value too. */
export const dropperOf = <A>({ ref }: FiberLocal<A>): ((fiber: AnyFiber) => void) => {
  const dropping = new WeakSet<AnyFiber>()
  return (fiber) => {
    if (dropping.has(fiber)) return
    dropping.add(fiber)
    fiber.addObserver(() => internalsOf(fiber).unsafeDeleteFiberRef(ref))
  }
}
