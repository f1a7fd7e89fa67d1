/**
 * Fibers as Effect 4 keeps them. What Effect 3 holds in fiber refs is in the fiber's context here.
 */
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import type * as Tracer from "effect/Tracer"
import { later, withExit } from "./regions.js"

export { later }

export type AnyFiber = Fiber.Fiber<unknown, unknown>

interface Internals {
  readonly interruptible: boolean
  readonly _observers: ReadonlyArray<unknown> | undefined
  _parent: AnyFiber | undefined
  children(): Set<AnyFiber>
}

export const PRIVATE_MEMBERS: ReadonlyArray<keyof Internals> = ["interruptible", "_observers", "_parent", "children"]

export const internalsOf = (fiber: AnyFiber): Internals => fiber as unknown as Internals

const shared = ((globalThis as Record<symbol, unknown>)[Symbol.for("effect-resilience/v4")] ??= new Map()) as Map<
  string,
  unknown
>

export const processWide = <A>(name: string, make: () => A): A => {
  if (!shared.has(name)) shared.set(name, make())
  return shared.get(name) as A
}

export const runningFiber: () => AnyFiber | undefined = Fiber.getCurrent
export const exitOf = <A, E>(fiber: Fiber.Fiber<A, E>): Exit.Exit<A, E> | undefined => fiber.pollUnsafe()
export const spanOf = (fiber: AnyFiber): Tracer.AnySpan | undefined => fiber.cache.span
export const servicesOf = (fiber: AnyFiber): Context.Context<never> => fiber.context
export const isInterruptible = (fiber: AnyFiber): boolean => internalsOf(fiber).interruptible

/** A fiber loses its context as it ends, so this one is given it back. */
export const endedFiberOf = (context: Context.Context<never>): AnyFiber => {
  const fiber = Effect.runForkWith(context)(Effect.void)
  fiber.setContext(context)
  return fiber
}

export const frozenFiber: Effect.Effect<AnyFiber> = /* @__PURE__ */ Effect.withFiberSucceed(({ context }) =>
  endedFiberOf(context)
)

/** Effect 4 would run the fiber's finalizers on the caller's stack. */
export const interrupt = (fiber: AnyFiber, by?: AnyFiber): void => later(fiber, () => fiber.interruptUnsafe(by?.id))

export const firstError = <E>({ reasons }: Cause.Cause<E>): E | undefined => reasons.find(Cause.isFailReason)?.error

/** `Effect.runPromise` rejects with the error itself. */
export const causeOfRejection = (_reason: unknown): Cause.Cause<unknown> | undefined => undefined

/** The keys of every `FiberLocal`. */
export const locals: Array<Context.Key<never, unknown>> = []

/**
 * `Context.add` keeps the value in an object literal, which V8 allocates in the old generation once a program has had a
 * few hundred long-lived fibers. Each would keep its call in memory until a full collection, so the value moves to a copy.
 */
export const addLocal = (context: Context.Context<never>, key: string, value: unknown): Context.Context<never> => {
  const added: Context.Context<never> & { overlay?: { key: string; value: unknown } } = Context.addUnsafe(
    context,
    key,
    value
  )
  const { overlay } = added
  if (added !== context && overlay?.key === key) {
    added.overlay = { ...overlay }
    overlay.value = undefined
  }
  return added
}

export class FiberLocal<A> {
  readonly ref: Context.Reference<A>

  constructor(name: string, initial: A) {
    this.ref = Context.Reference(name, { defaultValue: () => initial })
    locals.push(this.ref)
  }

  get(fiber: AnyFiber): A {
    return fiber.getRef(this.ref)
  }

  /** The initial value is left out, or a context captured later would hide the value wherever it is provided. */
  set(value: A): Effect.Effect<void> {
    const { ref } = this
    const change = value === ref.defaultValue() ? Context.omit(ref) : Context.add(ref, value)
    return Effect.withFiberSucceed((fiber) => fiber.setContext(change(fiber.context)))
  }

  during<B, E, R, C, E2>(
    fiber: AnyFiber,
    value: A,
    effect: Effect.Effect<B, E, R>,
    andThen: (exit: Exit.Exit<B, E>) => Effect.Effect<C, E2>
  ): Effect.Effect<C, E2, R> {
    const { context } = fiber
    fiber.setContext(addLocal(context, this.ref.key, value))
    return withExit(effect, (exit) => {
      fiber.setContext(context)
      return andThen(exit)
    })
  }
}

/** `Context.add` alone can keep an earlier context beneath the new one. */
export const reset = <A>(local: FiberLocal<A>, value: A): Effect.Effect<void> =>
  Effect.andThen(local.set(local.ref.defaultValue()), local.set(value))

/** Effect 4 empties the context of a fiber that ends. */
export const dropperOf =
  <A>(_local: FiberLocal<A>): ((fiber: AnyFiber) => void) =>
  () => {}
