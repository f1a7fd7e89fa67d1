/**
 * A stream can be read once. Work that uploads one which was opened outside it would find it spent in a second attempt,
 * and upload nothing in its place. A client may buffer the stream first, so that its request does not show this.
 */
import { ambient } from "../ambient.js"
import { noteSent } from "./attemptConnection.js"
import { requestsBy } from "./attemptRequests.js"

type Prototype = Record<PropertyKey, (this: object, ...args: Array<unknown>) => unknown>

/** What an attempt reads once it has made a request may be the response, so only earlier reads count. */
const noteRead = (stream: object): void => {
  const attempt = ambient().call
  if (attempt !== undefined && requestsBy(attempt) === undefined) noteSent(attempt, stream, [])
}

const wrap = (prototype: object, name: PropertyKey, isRead: (stream: object, first: unknown) => boolean): void => {
  const method = (prototype as Prototype)[name]!
  ;(prototype as Prototype)[name] = function (...args) {
    if (isRead(this, args[0])) noteRead(this)
    return method.apply(this, args)
  }
}

/** `pipe` and `for await` listen to a stream of Node's with `on`. */
export const watchStreams = (): void => {
  const [{ Readable }, { Socket }] = [process.getBuiltinModule("stream"), process.getBuiltinModule("net")]
  wrap(
    Readable.prototype,
    "on",
    (stream, event) => (event === "data" || event === "readable") && !(stream instanceof Socket)
  )
  for (const name of ["getReader", Symbol.asyncIterator]) wrap(ReadableStream.prototype, name, () => true)
}
