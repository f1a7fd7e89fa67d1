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
import type * as Scheduler from "effect/Scheduler"
import * as Supervisor from "effect/Supervisor"
import type * as Tracer from "effect/Tracer"
import { once } from "./onExit.js"
import { withExit } from "./regions.js"

export type AnyFiber = Fiber.RuntimeFiber<unknown, unknown>

interface ForkScope {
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

const internalsOf = (fiber: AnyFiber): Internals => fiber as unknown as Internals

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

/** Makes a function that drops a fiber's value at its end. A fork keeps its parent in memory, and would keep the value too. */
export const dropperOf = <A>({ ref }: FiberLocal<A>): ((fiber: AnyFiber) => void) => {
  const dropping = new WeakSet<AnyFiber>()
  return (fiber) => {
    if (dropping.has(fiber)) return
    dropping.add(fiber)
    fiber.addObserver(() => internalsOf(fiber).unsafeDeleteFiberRef(ref))
  }
}

/** A child starts on its parent's stack, and the parent goes on from the child's. Past this depth the scheduler runs them. */
const MAX_STACKED_FIBERS = 32
let stackedFibers = 0

let caught: Scheduler.Task | undefined
const catching: Scheduler.Scheduler = { shouldYield: () => false, scheduleTask: (task) => (caught = task) }

/** For the observer of a child that has ended: resumes the parent that waits in a `callback`, as a rule at once. */
export const resumeNow = <A>(parent: AnyFiber, resume: (result: A) => void, result: A): void => {
  if (stackedFibers >= MAX_STACKED_FIBERS) return resume(result)
  const { currentScheduler } = parent
  internalsOf(parent).currentScheduler = catching
  resume(result)
  internalsOf(parent).currentScheduler = currentScheduler
  const task = caught
  caught = undefined
  stackedFibers++
  task?.()
  stackedFibers--
}

type FiberClass = new <A>(id: FiberId.Runtime, refs: FiberRefs.FiberRefs, flags: number) => Fiber.RuntimeFiber<A>

let FiberRuntime: FiberClass | undefined

/**
 * Starts a fiber whose services are in `refs`. Unlike `Runtime.runFork`, it does not enter the fiber in the global
 * scope, whose set would keep it in memory for a while after its end. So the caller must wait for it or stop it.
 */
export const startFiber = <A, R>(
  id: FiberId.Runtime,
  refs: FiberRefs.FiberRefs,
  flags: number,
  effect: Effect.Effect<A, never, R>,
  /** It replaces the scheduler in `refs` until the fiber next changes a ref. */
  scheduler?: Scheduler.Scheduler
): Fiber.RuntimeFiber<A> => {
  FiberRuntime ??= Effect.runSync(
    Effect.withFiberRuntime<FiberClass>((own) => Exit.succeed(own.constructor as FiberClass))
  )
  const fiber = new FiberRuntime<A>(id, refs, flags)
  if (scheduler !== undefined) internalsOf(fiber).currentScheduler = scheduler
  const supervisor = fiber.currentSupervisor
  if (supervisor !== Supervisor.none) {
    supervisor.onStart(fiber.currentContext as Context.Context<R>, effect, Option.none(), fiber)
    fiber.addObserver((exit) => supervisor.onEnd(exit, fiber))
  }
  if (++stackedFibers > MAX_STACKED_FIBERS) internalsOf(fiber).resume(effect)
  else internalsOf(fiber).start(effect)
  stackedFibers--
  return fiber
}

/** Runs a child's tasks in its parent's queue. Effect would make a queue for each child, which adds a tenth or more to a call. */
class ParentScheduler implements Scheduler.Scheduler {
  private constructor(
    private readonly scheduler: Scheduler.Scheduler,
    private readonly parent: AnyFiber
  ) {}

  static of(parent: AnyFiber): ParentScheduler {
    const scheduler = parent.currentScheduler
    return scheduler instanceof ParentScheduler ? scheduler : new ParentScheduler(scheduler, parent)
  }

  shouldYield(fiber: AnyFiber): number | false {
    return this.scheduler.shouldYield(fiber)
  }

  scheduleTask(task: Scheduler.Task, priority: number): void {
    this.scheduler.scheduleTask(once(task), priority, this.parent)
  }
}

const hasChanged = (before: FiberRefs.FiberRefs, after: FiberRefs.FiberRefs): boolean =>
  [...after.locals].some(
    ([ref, [[, value]]]) =>
      ref !== FiberRef.currentRuntimeFlags && !Object.is(value, FiberRefs.getOrDefault(before, ref))
  )

/** A fiber that starts at once with its parent's services and refs, but for one. */
export class ChildFiber<A, R, Local> {
  readonly fiber: Fiber.RuntimeFiber<A>
  readonly #parentRefs: FiberRefs.FiberRefs
  readonly #firstRefs: FiberRefs.FiberRefs

  constructor(
    parent: AnyFiber,
    effect: Effect.Effect<A, never, R>,
    local: FiberLocal<Local>,
    value: Local,
    isInterruptible = true
  ) {
    const id = FiberId.unsafeMake()
    const { _fiberRefs: parentRefs, currentRuntimeFlags } = internalsOf(parent)
    this.#parentRefs = parentRefs
    this.#firstRefs = FiberRefs.forkAs(parentRefs, id)
    // The refs are fresh, so writing in place is safe and saves a copy.
    this.#firstRefs.locals.set(local.ref, stackOf(id, value))
    const inherited = currentRuntimeFlags & ~(RuntimeFlags.Interruption | RuntimeFlags.WindDown)
    const flags = isInterruptible ? inherited | RuntimeFlags.Interruption : inherited
    this.fiber = startFiber(id, this.#firstRefs, flags, effect, ParentScheduler.of(parent))
  }

  /**
   * For a child that has ended: joins its refs into its parent's, or is `undefined` if it changed none, since a join
   * copies them three times.
   */
  inheritRefs(): Effect.Effect<void> | undefined {
    const before = this.#firstRefs
    const child = internalsOf(this.fiber)
    if (child._fiberRefs !== before && hasChanged(before, child._fiberRefs)) return Fiber.inheritAll(this.fiber)
    // A fiber that has waited stays in memory until a full collection, and its own refs would keep the call there too.
    child._fiberRefs = this.#parentRefs
    return undefined
  }
}

const forkScopeOverrideOf = privateRef<Option.Option<ForkScope>>("currentForkScopeOverride")

/** Where a fiber's forks go. Inside a concurrent `Effect.all`, that is to the fiber that waits for it. */
const forkScopeOf = (fiber: AnyFiber): ForkScope =>
  Option.getOrElse(forkScopeOverrideOf(fiber), () => internalsOf(fiber).scope())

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
