/**
 * Hono's server for Node has its own `Request` and `Response`, which build their costly parts on first use. Asking for
 * the request's `signal` or the response's `body` would double the time of a short request, so this module reads what
 * they are made from. `test/compat/honoServer.slow.test.ts` names what is assumed.
 */
import type { Bindings } from "./webHost.js"

/** A reader of a member whose key is a private symbol. An object without it gives `undefined`. */
const privateMember = (name: string): ((object: object) => unknown) => {
  let key: symbol | undefined
  return (object) => {
    key ??= Object.getOwnPropertySymbols(object).find(({ description }) => description === name)
    return key && (object as Record<symbol, unknown>)[key]
  }
}

const incomingOf = privateMember("incomingKey")
const cacheOf = privateMember("cache")

/** Whether the server made this request, whose signal then only says that `outgoing` closed early. */
export const isBoundTo = (request: Request, bindings: Bindings | undefined): bindings is Required<Bindings> =>
  bindings?.outgoing !== undefined && bindings.incoming !== undefined && incomingOf(request) === bindings.incoming

/** A body that is in memory. */
export type Content = string | Uint8Array | null

/** The body of one of the server's responses, if it is in memory. Any other response gives `undefined`. */
export const contentOf = (response: Response): Content | undefined => {
  const cache = cacheOf(response)
  if (!Array.isArray(cache) || cache[0] !== response.status) return undefined
  const body: unknown = cache[1]
  return body === null || typeof body === "string" || body instanceof Uint8Array ? body : undefined
}

/** What the server sends for a body that was given no headers. */
const DEFAULT_HEADERS = { "content-type": "text/plain; charset=UTF-8" }

/** The headers of one of the server's responses, while they are a plain object. A `Headers` costs as much as a stage. */
export const plainHeadersOf = (response: Response): object | undefined => {
  const cache = cacheOf(response)
  if (!Array.isArray(cache)) return undefined
  const headers: object | undefined = cache[2]
  if (headers == null) return cache[1] === null ? {} : DEFAULT_HEADERS
  return Symbol.iterator in headers ? undefined : headers
}
