import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import { assume } from "../assume.js"
import { Continuation, joined, type Next } from "../joinSteps.js"

/** Effect 4's own put nothing in the old generation. */
export { interruptible, uninterruptible } from "effect/Effect"

export type Masked<A = unknown, E = unknown, R = unknown> = (
  restore: typeof Effect.interruptible
) => Effect.Effect<A, E, R>

export const uninterruptibleMask = <A, E, R>(f: Masked<A, E, R>): Effect.Effect<A, E, R> => {
  const made: Effect.Effect<A, E, R> & { masked?: Masked<A, E, R> } = Effect.uninterruptibleMask(f)
  made.masked = f
  return made
}

export const maskedOf = (effect: unknown): Masked | undefined => (effect as { readonly masked?: Masked }).masked

/** Its function has no named parameter, so `batching.ts` tells it from a request without reading its source. */
export const callback = <A, E = never>(
  register: (resume: (result: Effect.Effect<A, E>) => void) => void
): Effect.Effect<A, E> =>
  Effect.callback<A, E>((...given) => {
    register(given[0])
  })

export const later = (fiber: Fiber.Fiber<unknown, unknown>, task: () => void): void =>
  fiber.currentDispatcher.scheduleTask(task, 0)

/** Effect 4 resumes a fiber on the stack of whoever wakes it, which may be a stage in the middle of a change of state. */
export const scheduledCallback = <A, E = never, R = never>(
  register: (resume: (effect: Effect.Effect<A, E, R>) => void) => void | Effect.Effect<void, never, R>
): Effect.Effect<A, E, R> =>
  Effect.withFiber((fiber) =>
    Effect.callback<A, E, R>((resume) => {
      let isWaiting = false
      const cancel = register((effect) => (isWaiting ? later(fiber, () => resume(effect)) : resume(effect)))
      isWaiting = true
      return cancel
    })
  )

type AnyExit = Exit.Exit<unknown, unknown>

const ARGS = "~effect/Effect/args"

/** `Effect.exit` and `Effect.flatMap` as one instruction. It inherits the rest from that of `Effect.exit`. */
class WithExit {
  declare readonly [ARGS]: unknown

  constructor(
    effect: unknown,
    readonly next: Next
  ) {
    this[ARGS] = effect
  }

  "~effect/Effect/successCont"(value: unknown, _fiber: unknown, exit?: AnyExit): unknown {
    return this.next(exit ?? Exit.succeed(value))
  }

  "~effect/Effect/failureCont"(cause: Cause.Cause<unknown>, _fiber: unknown, exit?: AnyExit): unknown {
    return this.next(exit ?? Exit.failCause(cause))
  }
}
Object.setPrototypeOf(WithExit.prototype, Object.getPrototypeOf(Effect.exit(Effect.yieldNow)))

const continued = (effect: unknown, next: Next): never => new WithExit(effect, next) as never

export const withExit = <A, E, R, B, E2, R2>(
  effect: Effect.Effect<A, E, R>,
  f: (exit: Exit.Exit<A, E>) => Effect.Effect<B, E2, R2>
): Effect.Effect<B, E2, R | R2> =>
  effect instanceof WithExit
    ? continued(effect[ARGS], joined(effect.next, f as Next, continued))
    : continued(effect, f as Next)

export const continuationOf = (effect: unknown): Continuation | undefined =>
  effect instanceof WithExit ? new Continuation(effect[ARGS] as never, effect.next as never) : undefined

export const checkRegions = (): void =>
  assume("a fiber runs the instructions that this package makes for each call", () => {
    const tagOf = (effect: Effect.Effect<unknown, unknown>) =>
      Effect.runSync(withExit(effect, ({ _tag }) => Exit.succeed(_tag)))
    return tagOf(Exit.void) === "Success" && tagOf(Exit.fail(0)) === "Failure"
  })
