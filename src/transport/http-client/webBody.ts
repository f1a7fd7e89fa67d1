/**
 * Web streams into and out of a `BodyBuffer`.
 */
import * as Effect from "effect/Effect"
import { ABANDONED, abandonWhenCollected, type BodyBuffer, type Fault } from "./bodyBuffer.js"

export const pumpWeb = (stream: ReadableStream<Uint8Array>, body: BodyBuffer): void => {
  const reader = stream.getReader()
  const fail = (cause: unknown) => body.fail({ cause })
  const read = () => {
    if (body.isOpen) reader.read().then(take, fail)
  }
  const take = (result: ReadableStreamReadResult<Uint8Array>) => {
    if (result.done) return body.end()
    body.push(result.value)
    body.onRoom(read)
  }
  read()
  body.onSettled((isWhole) => isWhole || reader.cancel().catch(fail))
}

/** What a reader of a web stream gets. */
export const webErrorFor = ({ cause, description }: Fault): unknown => cause ?? new TypeError(description)

/**
 * The body for one reader. `onRead` is told of each read, and may fail it. A byte stream (`asBytes`) also serves a
 * BYOB reader, and takes the chunks' buffers away from whoever else has them.
 */
export const toWebStream = (body: BodyBuffer, onRead?: () => void, asBytes = false): ReadableStream<Uint8Array> => {
  let read: Effect.Effect<ReadonlyArray<Uint8Array>, Fault> | undefined
  const pull = async (controller: ReadableStreamController<Uint8Array>) => {
    onRead?.()
    const result = await Effect.runPromise(
      Effect.match((read ??= body.reader()), { onFailure: (fault) => fault, onSuccess: (chunks) => chunks })
    )
    if (!("length" in result)) return controller.error(webErrorFor(result))
    for (const chunk of result) controller.enqueue(chunk as Uint8Array<ArrayBuffer>)
    if (result.length > 0) return
    controller.close()
    // Closing alone leaves a BYOB read waiting.
    if ("byobRequest" in controller) controller.byobRequest?.respond(0)
  }
  const source = { pull, cancel: () => body.fail(ABANDONED), ...(asBytes && { type: "bytes" }) }
  const stream = new ReadableStream(source as UnderlyingSource<Uint8Array>, { highWaterMark: 0 })
  abandonWhenCollected(stream, body)
  return stream
}
