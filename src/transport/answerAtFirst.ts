/**
 * A server's time limits are for its answer, and would otherwise cut a stream that has begun.
 */
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { contextOf, liftDeadline } from "../kernel/context.js"

/** A handler's stream, at whose first element the server's timeouts and its caller's deadline end. */
export const answerAtFirst = <A, E, R>(stream: Stream.Stream<A, E, R>): Stream.Stream<A, E, R> =>
  Stream.unwrap(
    Effect.withFiberRuntime<Stream.Stream<A, E, R>>((fiber) => {
      const { call } = contextOf(fiber)
      const lift = <Elements extends { readonly length: number }>(chunk: Elements) => {
        if (chunk.length > 0 && call !== undefined) liftDeadline(call)
        return chunk
      }
      return Effect.succeed(Stream.mapChunks(stream, lift))
    })
  )
