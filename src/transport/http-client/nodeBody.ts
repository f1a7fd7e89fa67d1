/**
 * A Node stream into a `BodyBuffer`.
 */
import { type BodyBuffer, truncation } from "./bodyBuffer.js"

/** The part of Node's `Readable` that is used, so that this folder needs no `node:` module. */
export interface Readable {
  readonly destroyed: boolean
  on(event: "data", listener: (chunk: Uint8Array) => void): unknown
  on(event: "error", listener: (cause: unknown) => void): unknown
  on(event: "end" | "close", listener: () => void): unknown
  isPaused(): boolean
  pause(): unknown
  resume(): unknown
  destroy(): unknown
}

/** `onFlow` is called each time that the stream is paused for lack of room, or resumed. */
export const pumpNode = (readable: Readable, body: BodyBuffer, onFlow?: () => void): void => {
  readable.on("data", (chunk: Uint8Array) => {
    body.push(chunk)
    if (!body.isFull || readable.isPaused()) return
    readable.pause()
    onFlow?.()
    body.onRoom(() => {
      readable.resume()
      onFlow?.()
    })
  })
  const cut = () => body.isOpen && body.fail(truncation())
  readable.on("end", () => body.end())
  readable.on("error", (cause) => body.fail({ cause }))
  readable.on("close", cut)
  if (readable.destroyed) cut()
  body.onSettled((isWhole) => isWhole || readable.destroy())
}
