/**
 * A stream can be read once. Work that uploads one which was opened outside it would find it spent in a second attempt,
 * and upload nothing in its place. A client may buffer the stream first, so that its request does not show this.
 */
import { ambient } from "../ambient.js"
import type { Call } from "../call.js"
import { noteSent } from "./attemptConnection.js"
import { requestsBy } from "./attemptRequests.js"

type Methods = Record<PropertyKey, (this: object, ...args: Array<unknown>) => unknown>

/** The streams of Node's that each attempt has made. Nothing shows where a web stream was made. */
const opened = /* @__PURE__ */ new WeakMap<Call, WeakSet<object>>()

const noteOpened = (stream: object): void => {
  const attempt = ambient().call
  if (attempt !== undefined) opened.set(attempt, (opened.get(attempt) ?? new WeakSet()).add(stream))
}

/** What an attempt reads once it has made a request may be the response, so only earlier reads count. */
const noteRead = (stream: object): void => {
  const attempt = ambient().call
  if (attempt === undefined || requestsBy(attempt) !== undefined || opened.get(attempt)?.has(stream)) return
  noteSent(attempt, stream, [])
}

/** `names` are those of one method. */
const runBefore = (
  owner: object,
  names: readonly [PropertyKey, ...Array<PropertyKey>],
  note: (self: object, first: unknown) => unknown
): void => {
  const method = (owner as Methods)[names[0]]!
  const wrapped: Methods[string] = function (...args) {
    note(this, args[0])
    return method.apply(this, args)
  }
  for (const name of names) (owner as Methods)[name] = wrapped
}

export const watchStreams = (): void => {
  const [{ Readable }, { Socket }] = [process.getBuiltinModule("stream"), process.getBuiltinModule("net")]
  // The output of a child process is a socket too, but one that has sent nothing.
  const isConnection = (stream: object) => stream instanceof Socket && (stream.connecting || stream.bytesWritten > 0)
  runBefore(
    process.getBuiltinModule("events"),
    ["init"],
    (emitter) => emitter instanceof Readable && noteOpened(emitter)
  )
  // `pipe` and `for await` listen too.
  runBefore(Readable.prototype, ["on", "addListener"], (stream, event) => {
    if ((event === "data" || event === "readable") && !isConnection(stream)) noteRead(stream)
  })
  for (const names of [["getReader"], ["pipeTo"], ["values", Symbol.asyncIterator]] as const) {
    runBefore(ReadableStream.prototype, names, noteRead)
  }
}
