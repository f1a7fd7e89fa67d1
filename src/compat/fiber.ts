/**
 * Fibers as Effect 3 keeps them: their refs, their children, and how one is started without a trip through the
 * scheduler. `checkFibers.ts` tries each private part at start.
 */
import * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as FiberId from "effect/FiberId"
import * as FiberRef from "effect/FiberRef"
import * as FiberRefs from "effect/FiberRefs"
import { globalValue } from "effect/GlobalValue"
import * as Option from "effect/Option"
import * as Runtime from "effect/Runtime"
import * as RuntimeFlags from "effect/RuntimeFlags"
import type * as Tracer from "effect/Tracer"

export type AnyFiber = Fiber.RuntimeFiber<unknown, unknown>

interface ForkScope {
  readonly parent?: AnyFiber
}

interface Internals {
  readonly currentRuntimeFlags: RuntimeFlags.RuntimeFlags
  /** Unlike `getFiberRefs`, it does not copy the refs to write the flags into them. */
  readonly _fiberRefs: FiberRefs.FiberRefs
  readonly _children: ReadonlySet<AnyFiber> | null
  isInterrupted(): boolean
  scope(): ForkScope
  unsafeDeleteFiberRef<A>(ref: FiberRef.FiberRef<A>): void
  transferChildren(scope: ForkScope): void
}

/** `batching.ts` reads the last one. */
export const PRIVATE_MEMBERS: ReadonlyArray<keyof Internals | "_steps"> = [
  "currentRuntimeFlags",
  "_fiberRefs",
  "_children",
  "isInterrupted",
  "scope",
  "unsafeDeleteFiberRef",
  "transferChildren",
  "_steps"
]

const internalsOf = (fiber: AnyFiber): Internals => fiber as unknown as Internals

/** One value for the whole process, even if it has loaded this package twice. */
export const processWide = <A>(name: string, make: () => A): A => globalValue(Symbol.for(name), make)

/** One of Effect's own refs, which it makes when it loads and does not export. */
export const privateRef = <A>(name: string): FiberRef.FiberRef<A> =>
  processWide(`effect/FiberRef/${name}`, () => {
    throw new Error(`Effect has no fiber ref "${name}"`)
  })

export const runningFiber = (): AnyFiber | undefined => Option.getOrUndefined(Fiber.getCurrentFiber())

export const exitOf = <A, E>(fiber: Fiber.RuntimeFiber<A, E>): Exit.Exit<A, E> | undefined =>
  fiber.unsafePoll() ?? undefined

export const spanOf = (fiber: AnyFiber): Tracer.AnySpan | undefined => fiber.currentSpan

export const servicesOf = (fiber: AnyFiber): Context.Context<never> => fiber.currentContext

export const isInterruptible = (fiber: AnyFiber): boolean =>
  RuntimeFlags.interruption(internalsOf(fiber).currentRuntimeFlags)

/** Whether an interruption has arrived, even one that must still wait. */
export const wasInterrupted = (fiber: AnyFiber): boolean => internalsOf(fiber).isInterrupted()

/** A fiber that only keeps the clock and scheduler of the running one, which goes on to other things. */
export const frozenFiber: Effect.Effect<AnyFiber> = Effect.forkDaemon(Effect.void)

/** It does not wait: the fiber acts on it in a task of its own scheduler. */
export const interrupt = (fiber: AnyFiber, by?: AnyFiber): void => fiber.unsafeInterruptAsFork(by?.id() ?? FiberId.none)

/** `Fiber.await`, by the quickest way. */
export const awaitExit = <A, E>(fiber: Fiber.RuntimeFiber<A, E>): Effect.Effect<Exit.Exit<A, E>> =>
  Effect.async((resume) => fiber.addObserver((exit) => resume(Exit.succeed(exit))))

export const firstError = <E>(cause: Cause.Cause<E>): E | undefined =>
  cause._tag === "Fail" ? cause.error : Option.getOrUndefined(Cause.failureOption(cause))

/** The cause in the wrapper that `Effect.runPromise` rejects with. */
export const causeOfRejection = (reason: unknown): Cause.Cause<unknown> | undefined =>
  Runtime.isFiberFailure(reason) ? reason[Runtime.FiberFailureCauseId] : undefined

/** A value that a fiber's forks inherit, and that they never hand back. */
export class FiberLocal<A> {
  readonly ref: FiberRef.FiberRef<A>
  readonly #dropping = new WeakSet<AnyFiber>()

  constructor(name: string, initial: A) {
    this.ref = processWide(name, () => FiberRef.unsafeMake(initial, { join: (parent) => parent }))
  }

  get(fiber: AnyFiber): A {
    return fiber.getFiberRef(this.ref)
  }

  set(value: A): Effect.Effect<void> {
    return FiberRef.set(this.ref, value)
  }

  /** Like `set`, and also lets go of the values of the fiber's ancestors, which Effect keeps beneath its own. */
  reset(value: A): Effect.Effect<void> {
    return Effect.zipRight(FiberRef.delete(this.ref), this.set(value))
  }

  /** Runs an effect under another value, at less cost than `Effect.locally`. `fiber` must run it at once, uninterruptibly. */
  during<B, E, R, C, E2>(
    fiber: AnyFiber,
    value: A,
    effect: Effect.Effect<B, E, R>,
    andThen: (exit: Exit.Exit<B, E>) => Effect.Effect<C, E2>
  ): Effect.Effect<C, E2, R> {
    const putBack = this.set(this.get(fiber))
    return Effect.matchCauseEffect(
      Effect.flatMap(this.set(value), () => effect),
      {
        onSuccess: (result) => Effect.flatMap(putBack, () => andThen(Exit.succeed(result))),
        onFailure: (cause) => Effect.flatMap(putBack, () => andThen(Exit.failCause(cause)))
      }
    )
  }

  /** A running fiber keeps the one that forked it in memory, so that one should not go on holding a value. */
  dropWhenEnded(fiber: AnyFiber): void {
    if (this.#dropping.has(fiber)) return
    this.#dropping.add(fiber)
    fiber.addObserver(() => internalsOf(fiber).unsafeDeleteFiberRef(this.ref))
  }
}

/** Children start on their parent's stack, so past this depth they start from the scheduler. */
const MAX_STACKED_CHILDREN = 32
let stackedChildren = 0

/** An array that is no literal; `kernel/records.ts` says why. */
const tuple = <Items extends Array<unknown>>(...items: Items): Items => items

/** An interruptible fiber that starts at once with its parent's services and refs, but for one. */
export class ChildFiber<A, R, Local> {
  readonly fiber: Fiber.RuntimeFiber<A>
  #firstRefs!: FiberRefs.FiberRefs

  constructor(parent: AnyFiber, effect: Effect.Effect<A, never, R>, local: FiberLocal<Local>, value: Local) {
    const runtime = Runtime.make({
      context: parent.currentContext,
      fiberRefs: internalsOf(parent)._fiberRefs,
      runtimeFlags: (internalsOf(parent).currentRuntimeFlags | RuntimeFlags.Interruption) & ~RuntimeFlags.WindDown
    } as Runtime.Runtime<R>)
    stackedChildren++
    this.fiber = Runtime.runFork(runtime, effect, {
      immediate: stackedChildren <= MAX_STACKED_CHILDREN,
      updateRefs: (refs, id) => {
        // The refs are fresh, so writing in place is safe and spares a copy.
        refs.locals.set(local.ref, tuple(tuple(id, value)))
        return (this.#firstRefs = refs)
      }
    })
    stackedChildren--
  }

  /** Joins the child's refs into its parent's, or is `undefined` if it changed none. A join copies them three times. */
  inheritRefs(): Effect.Effect<void> | undefined {
    const before = this.#firstRefs
    for (const [ref, stack] of internalsOf(this.fiber)._fiberRefs.locals) {
      if (ref === FiberRef.currentRuntimeFlags || stack === before.locals.get(ref)) continue
      if (stack[0][1] !== FiberRefs.getOrDefault(before, ref)) return Fiber.inheritAll(this.fiber)
    }
    return undefined
  }
}

/** Where a fiber's forks go. Inside a concurrent `Effect.all`, that is to the fiber that waits for it. */
const forkScopeOf = (fiber: AnyFiber): ForkScope =>
  Option.getOrElse(fiber.getFiberRef(privateRef<Option.Option<ForkScope>>("currentForkScopeOverride")), () =>
    internalsOf(fiber).scope()
  )

/** Makes what the running fiber has forked last as long as what `heir` forks. */
export const handForksTo = (heir: AnyFiber): Effect.Effect<void> =>
  Effect.withFiberRuntime<void>((fiber) => {
    internalsOf(fiber).transferChildren(forkScopeOf(heir))
    return Effect.void
  })

/** Whether a fiber cannot outlive `root`: it is `root`, or a descendant with no daemon in between. */
export const isBoundTo = (root: AnyFiber, fiber: AnyFiber): Effect.Effect<boolean> => {
  const sought = forkScopeOf(fiber).parent
  const family = [forkScopeOf(root).parent ?? root]
  for (const member of family) {
    if (member === sought) return Exit.succeed(true)
    for (const child of internalsOf(member)._children ?? []) family.push(child)
  }
  return Exit.succeed(false)
}
