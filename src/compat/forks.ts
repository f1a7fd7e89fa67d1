/**
 * Child fibers on Effect 3: how one is started and its parent resumed without a trip through the scheduler, and which
 * fiber a fork belongs to. `checkFibers.ts` tries each private part at start.
 */
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as FiberId from "effect/FiberId"
import * as FiberRef from "effect/FiberRef"
import * as FiberRefs from "effect/FiberRefs"
import * as Option from "effect/Option"
import * as RuntimeFlags from "effect/RuntimeFlags"
import type * as Scheduler from "effect/Scheduler"
import * as Supervisor from "effect/Supervisor"
import { type AnyFiber, type FiberLocal, type ForkScope, internalsOf, privateRef, stackOf } from "./fiber.js"
import { once } from "./onExit.js"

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
