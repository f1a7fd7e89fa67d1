/**
 * A stream as an effect that is run once for each batch of elements.
 */
import * as Cause from "effect/Cause"
import * as Channel from "effect/Channel"
import * as Chunk from "effect/Chunk"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"

export type Batch<A> = readonly [A, ...Array<A>]

/** Yields the next elements, or `undefined` at the end. */
export type Pull<A, E, R> = Effect.Effect<Batch<A> | undefined, E, R>

export const toPull = <A, E, R>(stream: Stream.Stream<A, E, R>): Effect.Effect<Pull<A, E, R>, never, R | Scope.Scope> =>
  Effect.map(Stream.toPull(stream), (pull) => {
    const next: Pull<A, E, R> = Effect.matchCauseEffect(pull, {
      onSuccess: (chunk) => (Chunk.isNonEmpty(chunk) ? Effect.succeed(Chunk.toReadonlyArray(chunk)) : next),
      onFailure: (cause) =>
        Option.match(Cause.flipCauseOption(cause), {
          onNone: () => Effect.succeed(undefined),
          onSome: Effect.failCause
        })
    })
    return next
  })

const repeat = <A, E, R>(pull: Pull<A, E, R>): Stream.Stream<A, E, R> =>
  Stream.unfoldChunkEffect(undefined, () =>
    Effect.map(pull, (batch) => Option.fromNullable(batch && ([Chunk.unsafeFromArray(batch), undefined] as const)))
  )

/**
 * The scope of `open` closes when the stream ends. `Stream.unwrapScoped` does the same, but adds Effect's concurrent
 * merging, queues and schedules to a bundle.
 */
export const fromPull = <A, E, R, E2, R2>(
  open: Effect.Effect<Pull<A, E, R>, E2, R2>
): Stream.Stream<A, E | E2, R | Exclude<R2, Scope.Scope>> =>
  Stream.fromChannel(
    Channel.concatMap(Stream.toChannel(Stream.scoped(open)), (one) => Stream.toChannel(repeat(Chunk.unsafeHead(one))))
  )
