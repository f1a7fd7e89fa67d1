/**
 * Writes a request's body in slices, so that a peer that reads slowly can be told from one that has stopped. Time spent
 * waiting for the body's own stream is not the peer's, and is not counted.
 */
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type * as Http from "node:http"
import type { PhaseTimer } from "./phaseTimer.js"

const SLICE_BYTES = 64 * 1024

export class Upload {
  #isStopped = false

  constructor(
    private readonly outgoing: Http.ClientRequest,
    private readonly timer: PhaseTimer
  ) {}

  /** A write that fails never calls back: the request's own `error` event reports it. */
  #write(bytes: Uint8Array, done: () => void): void {
    if (this.#isStopped) return
    if (bytes.length === 0) return done()
    this.timer.restart()
    this.outgoing.write(bytes.subarray(0, SLICE_BYTES), (error) => {
      if (!error) this.#write(bytes.subarray(SLICE_BYTES), done)
    })
  }

  /** Writes the last bytes. The request then emits `finish`. */
  end(bytes?: Uint8Array): void {
    if (this.#isStopped) return
    if (bytes !== undefined && bytes.length > SLICE_BYTES) return this.#write(bytes, () => this.end())
    this.timer.restart()
    if (bytes === undefined || bytes.length === 0) this.outgoing.end()
    else this.outgoing.end(bytes)
  }

  /** Writes a whole stream. It fails with the stream's error, or if the stream is not `length` bytes long. */
  stream(content: Stream.Stream<Uint8Array, unknown>, length: number | undefined): Effect.Effect<void, unknown> {
    let total = 0
    const mismatch = () => Effect.fail(new RangeError(`the body is not the ${length} bytes that its length says`))
    const write = (bytes: Uint8Array) => {
      total += bytes.length
      if (total > (length ?? Infinity)) return mismatch()
      return Effect.async<void>((resume) =>
        this.#write(bytes, () => {
          this.timer.stop()
          resume(Effect.void)
        })
      )
    }
    return Effect.sync(() => this.outgoing.flushHeaders()).pipe(
      Effect.zipRight(Stream.runForEach(content, write)),
      Effect.flatMap(() => (total < (length ?? 0) ? mismatch() : Effect.sync(() => this.end())))
    )
  }

  stop(): void {
    this.#isStopped = true
    this.timer.stop()
  }
}
