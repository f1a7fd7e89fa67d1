import * as Cause from "effect/Cause"
import * as Channel from "effect/Channel"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"

export type Batch<A> = readonly [A, ...Array<A>]
export type Pull<A, E, R> = Effect.Effect<Batch<A> | undefined, E, R>

/** `Stream.toPull` would run every pull in the context of the first, with that one's deadline. */
export const toPull = <A, E, R>(stream: Stream.Stream<A, E, R>): Effect.Effect<Pull<A, E, R>, never, R | Scope.Scope> =>
  Effect.map(
    Effect.flatMap(Effect.scope, (scope) => Channel.toTransform(Stream.toChannel(stream))(Cause.done(), scope)),
    (pull) =>
      Effect.catchCause(pull, ({ reasons }) => {
        const others = reasons.filter((reason) => !(reason._tag === "Fail" && Cause.isDone(reason.error)))
        return others.length === 0
          ? Effect.succeed(undefined)
          : Effect.failCause(Cause.fromReasons(others) as Cause.Cause<E>)
      })
  )

export const fromPull = <A, E, R, E2, R2>(
  open: Effect.Effect<Pull<A, E, R>, E2, R2>
): Stream.Stream<A, E | E2, R | Exclude<R2, Scope.Scope>> =>
  Stream.unwrap(
    Effect.map(open, (pull) =>
      Stream.fromPull(Effect.succeed(Effect.flatMap(pull, (batch) => (batch ? Effect.succeed(batch) : Cause.done()))))
    )
  )
