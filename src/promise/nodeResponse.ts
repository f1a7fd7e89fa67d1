/**
 * Changes to a `node:http` response that its handler must not notice, or must take for a client that has left.
 */
import { constVoid } from "effect/Function"
import type { ServerResponse } from "node:http"
import type { Readable } from "node:stream"

type Pair = readonly [name: string, value: unknown]

/** The headers that `writeHead` is given may be an object, a list of pairs or a flat list. */
const pairsOf = (given: unknown): ReadonlyArray<Pair> => {
  if (!Array.isArray(given)) return Object.entries(given ?? {})
  return Array.isArray(given[0]) ? given : given.flatMap((name, at) => (at % 2 === 0 ? [[name, given[at + 1]]] : []))
}

/** A header of the response that `writeHead` is about to send, with `given` as its headers. */
export const headerAtHead = (response: ServerResponse, given: unknown, name: string): string | undefined => {
  const value = pairsOf(given).findLast(([each]) => each.toLowerCase() === name)?.[1] ?? response.getHeader(name)
  return (value as string | number | undefined)?.toString()
}

/**
 * The headers for `writeHead` in the form that they were given, with more. After a `setHeader`, Node would keep only
 * the last entry of each name in a list, and so lose cookies.
 */
export const withHeaders = (given: unknown, added: Readonly<Record<string, string>>): unknown => {
  if (given === undefined) return added
  const isKept = (name: string) => !Object.hasOwn(added, name.toLowerCase())
  if (!Array.isArray(given) && Object.keys(given as object).every(isKept)) return Object.assign({}, given, added)
  const all = [...pairsOf(given).filter(([name]) => isKept(name)), ...Object.entries(added)]
  if (!Array.isArray(given)) return Object.fromEntries(all)
  return Array.isArray(given[0]) ? all : all.flat()
}

/** The code is Node's for a write to a client that has left. */
export const lateWriteError = (): Error =>
  Object.assign(new Error("The middleware has already answered the request"), { code: "ERR_STREAM_DESTROYED" })

const HEAD_METHODS = [
  "setHeader",
  "setHeaders",
  "appendHeader",
  "removeHeader",
  "flushHeaders",
  "writeContinue",
  "writeEarlyHints",
  "writeProcessing"
]

/** Closes a file or an upstream response that has no reader left. Any other source may serve later requests. */
const closeIfUnread = (source: Readable & { readonly path?: unknown; readonly statusCode?: unknown }): void => {
  if ((source.path ?? source.statusCode) != null && source.listenerCount("data") === 0) source.destroy()
}

/**
 * For a response that has been sent in its handler's place. Setting a header does nothing instead of throwing, and a
 * `pipeline` into it fails and closes its source. It would otherwise take the response for finished, and wait for ever.
 */
export const closeToHandler = (response: ServerResponse): void => {
  Object.assign(response, Object.fromEntries(HEAD_METHODS.map((name) => [name, () => response])))
  const fail = () => response.emit("error", lateWriteError())
  response.on("error", constVoid)
  // A pipeline under way: from an iterable it listens for `drain`, and from a stream it is unpiped at the end.
  if (response.listenerCount("drain") > 0) fail()
  response.once("unpipe", fail)
  // A plain `pipe` would pause its source for good, also for other readers. Node does its own part after each event.
  response.on("pipe", (source) => source.once("pause", () => queueMicrotask(() => source.unpipe(response))))
  response.on("unpipe", (source) => queueMicrotask(() => closeIfUnread(source)))
  // One that begins later reads this. Listeners of `close` read it too, and should learn that the response was sent.
  response.once("close", () =>
    queueMicrotask(() => Object.defineProperty(response, "writableFinished", { value: false, configurable: true }))
  )
}
