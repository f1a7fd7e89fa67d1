import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Clock from "effect/Clock"
import * as Four from "effect/Effect"
import * as Fiber from "effect/Fiber"
import { dual } from "effect/Function"
import * as Latch from "effect/Latch"
import * as Random from "effect/Random"
import * as Scheduler from "effect/Scheduler"
import { interrupt, locals } from "../fiber.js"
import * as Either from "./Either.js"

export * from "effect/Effect"
export {
  andThen as zipRight,
  catch as catchAll,
  catchCause as catchAllCause,
  catchDefect as catchAllDefect,
  context as runtime,
  tapCause as tapErrorCause,
  TypeId as EffectTypeId,
  updateContext as mapInputContext,
  withFiber as withFiberRuntime
} from "effect/Effect"
export { scheduledCallback as async } from "../regions.js"
export { make as makeSemaphore } from "effect/Semaphore"

export type Effect<A, E = never, R = never> = Four.Effect<A, E, R>
export declare namespace Effect {
  type Success<T extends Effect<unknown, unknown, unknown>> = Four.Success<T>
  type Error<T extends Effect<unknown, unknown, unknown>> = Four.Error<T>
  type Context<T extends Effect<unknown, unknown, unknown>> = Four.Services<T>
}

/** Services alone. In Effect 4 a context also holds what belongs to the fiber that captured it. */
export const context = <R = never>(): Effect<Context.Context<R>, never, R> =>
  Four.map(Four.context<R>(), Context.omit(Clock.Clock, Random.Random, Scheduler.Scheduler, ...locals)) as never

export const fork = <A, E, R>(effect: Effect<A, E, R>): Effect<Fiber.Fiber<A, E>, never, R> =>
  Four.forkChild(effect, { uninterruptible: "inherit" })

export const forkDaemon = <A, E, R>(effect: Effect<A, E, R>): Effect<Fiber.Fiber<A, E>, never, R> =>
  Four.forkDetach(effect, { uninterruptible: "inherit" })

export const yieldNow = (): Effect<void> => Four.yieldNow

export const dieMessage = (message: string): Effect<never> => Four.die(new Error(message))

export const either = <A, E, R>(effect: Effect<A, E, R>): Effect<Either.Either<A, E>, never, R> =>
  Four.match(effect, { onFailure: Either.left, onSuccess: Either.right })

export const withClock: {
  (clock: Clock.Clock): <A, E, R>(effect: Effect<A, E, R>) => Effect<A, E, R>
  <A, E, R>(effect: Effect<A, E, R>, clock: Clock.Clock): Effect<A, E, R>
} = dual(2, (effect: Effect<unknown>, clock: Clock.Clock) => Four.provideService(effect, Clock.Clock, clock))

type Generated<Yielded extends Effect<unknown, unknown, unknown>, A> = Effect<
  A,
  Four.Error<Yielded>,
  Four.Services<Yielded>
>

export const gen = ((...args: [never] | [unknown, never]) =>
  args.length === 1 ? Four.gen(args[0]) : Four.gen({ self: args[0] }, args[1])) as typeof Four.gen &
  (<Self, Yielded extends Effect<unknown, unknown, unknown>, A>(
    self: Self,
    body: (this: Self) => Generator<Yielded, A, never>
  ) => Generated<Yielded, A>)

export const cause = <A, E, R>(effect: Effect<A, E, R>): Effect<Cause.Cause<E>, never, R> =>
  Four.matchCause(effect, { onFailure: (failure) => failure, onSuccess: () => Cause.empty })

export const timeoutFail =
  <E2>({ duration, onTimeout }: { duration: number; onTimeout: () => E2 }) =>
  <A, E, R>(effect: Effect<A, E, R>): Effect<A, E | E2, R> =>
    Four.timeoutOrElse(effect, { duration, orElse: () => Four.failSync(onTimeout) })

export const tryMap = <A, E, R, B, E2>(
  effect: Effect<A, E, R>,
  on: { try(value: A): B; catch(cause: unknown): E2 }
): Effect<B, E | E2, R> =>
  Four.flatMap(effect, (value) => Four.try({ try: () => on.try(value), catch: (cause) => on.catch(cause) }))

export const tryMapPromise = <A, E, R, B, E2>(
  effect: Effect<A, E, R>,
  on: { try(value: A): Promise<B>; catch(cause: unknown): E2 }
): Effect<B, E | E2, R> =>
  Four.flatMap(effect, (value) => Four.tryPromise({ try: () => on.try(value), catch: (cause) => on.catch(cause) }))

interface OpenableLatch {
  readonly await: Effect<void>
  readonly open: Effect<void>
  whenOpen<A, E, R>(effect: Effect<A, E, R>): Effect<A, E, R>
  unsafeOpen(): void
  unsafeClose(): void
}

/** Its waiters go on from the scheduler, as with `async`. */
export const unsafeMakeLatch = (isOpen = false): OpenableLatch => {
  const latch = Latch.makeUnsafe(isOpen)
  const opened = Four.suspend(() => (latch.isOpen() ? Four.void : Four.andThen(latch.await, Four.yieldNow)))
  return {
    await: opened,
    whenOpen: (effect) => Four.andThen(opened, effect),
    open: Four.asVoid(latch.open),
    unsafeOpen: (): void => void latch.openUnsafe(),
    unsafeClose: (): void => void latch.closeUnsafe()
  }
}

export const makeLatch = (isOpen = false): Effect<OpenableLatch> => Four.sync(() => unsafeMakeLatch(isOpen))

/** An interruption does not wait for the effect to stop. */
export const disconnect = <A, E, R>(effect: Effect<A, E, R>): Effect<A, E, R> =>
  Four.uninterruptibleMask((restore) =>
    Four.flatMap(forkDaemon(restore(effect)), (fiber) =>
      Four.onInterrupt(restore(Fiber.join(fiber)), () => Four.sync(() => interrupt(fiber)))
    )
  )
