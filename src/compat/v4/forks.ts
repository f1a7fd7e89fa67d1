/**
 * Child fibers on Effect 4, and which fiber a fork belongs to.
 */
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import { addLocal, type AnyFiber, exitOf, type FiberLocal, internalsOf, later } from "./fiber.js"

/** A child starts on its parent's stack, and the parent goes on from the child's. Past this depth the scheduler runs them. */
const MAX_STACKED_FIBERS = 32
let stackedFibers = 0

export const resumeNow = <A>(fiber: AnyFiber, resume: (result: A) => void, result: A): void => {
  if (++stackedFibers > MAX_STACKED_FIBERS) later(fiber, () => resume(result))
  else resume(result)
  stackedFibers--
}

export class ChildFiber<A, R, Local> {
  readonly fiber: Fiber.Fiber<A>

  constructor(
    parent: AnyFiber,
    effect: Effect.Effect<A, never, R>,
    local: FiberLocal<Local>,
    value: Local,
    isInterruptible = true
  ) {
    const context = addLocal(parent.context, local.ref.key, value) as Context.Context<R>
    const isDeep = ++stackedFibers > MAX_STACKED_FIBERS
    this.fiber = Effect.runForkWith(context)(isDeep ? Effect.andThen(Effect.yieldNow, effect) : effect, {
      uninterruptible: !isInterruptible
    })
    stackedFibers--
  }

  inheritRefs(): Effect.Effect<void> | undefined {
    return undefined
  }
}

export const handForksTo = (heir: AnyFiber): Effect.Effect<void> =>
  Effect.withFiberSucceed((fiber) => {
    const children = internalsOf(fiber).children()
    for (const child of children) {
      internalsOf(child)._parent = heir
      internalsOf(heir).children().add(child)
    }
    children.clear()
  })

/**
 * The fibers of a race or a concurrent `Effect.all` have no parent, like detached ones. They differ in that something
 * watches for their end, from just after they have started.
 */
export const isBoundTo = (root: AnyFiber, fiber: AnyFiber): Effect.Effect<boolean> => {
  const { _parent: parent } = internalsOf(fiber)
  if (fiber === root) return Exit.succeed(true)
  if (parent !== undefined) return isBoundTo(root, parent)
  return Effect.map(
    Effect.yieldNow,
    () => exitOf(root) === undefined && (internalsOf(fiber)._observers?.length ?? 0) > 0
  )
}
