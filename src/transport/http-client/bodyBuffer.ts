/**
 * A response body on its way from the socket to its reader. It is filled from the moment that the headers arrive,
 * because a body that nobody reads holds its socket, and Node forgets a cut that comes before the first read.
 */
import * as Effect from "effect/Effect"

/** How far the socket is read ahead of the reader. A body that fits frees its connection even if it is never read. */
const READ_AHEAD_BYTES = 64 * 1024

/** Why a body will never be whole. */
export interface Fault {
  readonly description?: string | undefined
  readonly cause?: unknown
  /** Whether this side ended the body, which then says nothing about the server. */
  readonly isOwn?: boolean
}

/** A fault as the platform's errors take it. */
export const fieldsOf = ({ cause, description }: Fault): { readonly cause: unknown; readonly description?: string } =>
  description === undefined ? { cause } : { cause, description }

/** Node's own code for a body that was cut, so that every cut is judged alike. */
export const truncation = (): Fault => {
  const description = "the connection closed before the response was complete"
  return { description, cause: Object.assign(new Error(description), { code: "ECONNRESET" }) }
}

export const ABANDONED: Fault = { description: "the body was abandoned before its end", isOwn: true }
const TAKEN: Fault = { description: "the body has already been read as a stream" }

const concat = (chunks: ReadonlyArray<Uint8Array>, size: number): Uint8Array<ArrayBuffer> => {
  const bytes = new Uint8Array(size)
  let offset = 0
  for (const chunk of chunks) {
    bytes.set(chunk, offset)
    offset += chunk.length
  }
  return bytes
}

export class BodyBuffer {
  #chunks: Array<Uint8Array> = []
  #size = 0
  #arrivals = 0
  #outcome: Fault | "whole" | undefined
  /** The cap of a reader that wants the body in one piece. */
  #maxBytes: number | undefined
  #isStreamed = false
  #hasReader = false
  /** One entry for each fiber that waits, and for each party that has something to release. */
  readonly #watchers = new Set<() => void>()

  get isOpen(): boolean {
    return this.#outcome === undefined
  }

  get isWhole(): boolean {
    return this.#outcome === "whole"
  }

  get hasUnread(): boolean {
    return this.#size > 0
  }

  get fault(): Fault | undefined {
    return this.#outcome === "whole" ? undefined : this.#outcome
  }

  get hasReader(): boolean {
    return this.#hasReader
  }

  /** Whether the source should stop until `onRoom`. */
  get isFull(): boolean {
    return this.isOpen && this.#maxBytes === undefined && this.#size > READ_AHEAD_BYTES
  }

  push(chunk: Uint8Array): void {
    if (!this.isOpen || chunk.length === 0) return
    this.#chunks.push(chunk)
    this.#size += chunk.length
    this.#arrivals++
    this.#changed()
  }

  end(): void {
    this.#settle("whole")
  }

  /** It does nothing to a body that has already ended. */
  fail(fault: Fault): void {
    this.#settle(fault)
  }

  onRoom(task: () => void): void {
    this.#when(() => !this.isFull, task)
  }

  onSettled(task: (isWhole: boolean) => void): void {
    this.#when(
      () => !this.isOpen,
      () => task(this.#outcome === "whole")
    )
  }

  /** Calls `start` as each wait for the source begins, and its result as that wait ends. A full buffer does not wait. */
  onEachWait(start: () => () => void): void {
    this.onRoom(() => {
      if (!this.isOpen) return
      const arrivals = this.#arrivals
      const stop = start()
      this.#when(
        () => !this.isOpen || this.#arrivals > arrivals,
        () => {
          stop()
          this.onEachWait(start)
        }
      )
    })
  }

  readonly room: Effect.Effect<void> = this.#until(() => !this.isFull)

  /** The text of the first bytes, once it is enough or no more can come. They stay for the reader. */
  peek(isEnough: (text: string) => boolean = () => true, seenBytes = 0): Effect.Effect<string> {
    return Effect.flatMap(
      this.#orAbandon(() => this.#size > seenBytes),
      () => {
        const text = new TextDecoder().decode(this.bytes())
        return !this.isOpen || this.isFull || isEnough(text) ? Effect.succeed(text) : this.peek(isEnough, this.#size)
      }
    )
  }

  /** Waits for the whole body, and keeps it for later readers. */
  fill(maxBytes: number): Effect.Effect<void, Fault> {
    return Effect.suspend(() => {
      if (this.#isStreamed) return Effect.fail(TAKEN)
      this.#hasReader = true
      this.#maxBytes = maxBytes
      this.#changed()
      return Effect.flatMap(
        this.#orAbandon(() => this.#size > maxBytes),
        () => {
          if (this.#size <= maxBytes) return this.#outcome === "whole" ? Effect.void : Effect.fail(this.#outcome!)
          const fault = { description: `the body is larger than the limit of ${maxBytes} bytes`, isOwn: true }
          this.fail(fault)
          return Effect.fail(fault)
        }
      )
    })
  }

  /** The body, after `fill`. */
  bytes(): Uint8Array<ArrayBuffer> {
    return concat(this.#chunks, this.#size)
  }

  /**
   * Starts a streaming read. Each run of the result yields the chunks that have arrived, and none at the end. A body
   * that is kept whole can be streamed any number of times, and any other once.
   */
  reader(): Effect.Effect<ReadonlyArray<Uint8Array>, Fault> {
    if (this.#isStreamed) return Effect.fail(TAKEN)
    const keeps = this.#outcome === "whole" || this.#maxBytes !== undefined
    this.#isStreamed = !keeps
    this.#hasReader = true
    let seen = 0
    return Effect.flatMap(
      this.#until(() => !this.isOpen || this.#chunks.length > seen),
      () => {
        const chunks = this.#chunks.slice(seen)
        if (chunks.length === 0 && this.#outcome !== "whole") return Effect.fail(this.#outcome!)
        if (keeps) seen += chunks.length
        else {
          this.#chunks = []
          this.#size = 0
          this.#changed()
        }
        return Effect.succeed(chunks)
      }
    )
  }

  #settle(outcome: Fault | "whole"): void {
    if (!this.isOpen) return
    this.#outcome = outcome
    this.#changed()
  }

  #changed(): void {
    for (const watcher of this.#watchers) watcher()
  }

  #when(holds: () => boolean, task: () => void): () => void {
    const watcher = () => {
      if (!holds()) return
      this.#watchers.delete(watcher)
      task()
    }
    this.#watchers.add(watcher)
    watcher()
    return () => void this.#watchers.delete(watcher)
  }

  #orAbandon(holds: () => boolean): Effect.Effect<void> {
    return Effect.onInterrupt(
      this.#until(() => !this.isOpen || holds()),
      () => Effect.sync(() => this.fail(ABANDONED))
    )
  }

  #until(holds: () => boolean): Effect.Effect<void> {
    return Effect.suspend(() =>
      holds() ? Effect.void : Effect.async((resume) => Effect.sync(this.#when(holds, () => resume(Effect.void))))
    )
  }
}

const forgotten = new FinalizationRegistry<BodyBuffer>((body) => body.fail(ABANDONED))

/** The last resort for a long body that its caller neither reads nor bounds in time. `holder` is what the caller has. */
export const abandonWhenCollected = (holder: object, body: BodyBuffer): void => {
  const token = {}
  forgotten.register(holder, body, token)
  body.onSettled(forgotten.unregister.bind(forgotten, token))
}
