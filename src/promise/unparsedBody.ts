/**
 * A middleware usually stands before the body's parser. A cost that is read from `request.body` there is `undefined`,
 * which would charge nothing and let every request past its quota. This module makes that an error.
 */
import * as Predicate from "effect/Predicate"

interface Request {
  readonly headers: Readonly<Record<string, unknown>>
  /** Fastify's requests have it, and have a `body` from the start. Express's parsers add one even if they parse nothing. */
  readonly raw?: { readonly readableEnded?: boolean }
  body?: unknown
}

const awaitsParser = (request: Request): boolean =>
  request.body === undefined &&
  (request.raw === undefined ? !("body" in request) : request.raw.readableEnded === false) &&
  (Number(request.headers["content-length"]) > 0 || request.headers["transfer-encoding"] !== undefined)

/** Notes whether `request.body` is read while it is `undefined`. The result ends the watch, and tells. */
const watchBody = (request: Request): (() => boolean) => {
  const hadBody = Object.hasOwn(request, "body")
  let body: unknown
  let wasMissed = false
  const get = () => {
    wasMissed = true
    return body
  }
  const set = (parsed: unknown) => {
    body = parsed
  }
  Object.defineProperty(request, "body", { configurable: true, get, set })
  return () => {
    delete request.body
    if (hadBody || body !== undefined) request.body = body
    return wasMissed && body === undefined
  }
}

const lacksAmount = (found: unknown): boolean =>
  found === undefined || (Predicate.isRecord(found) && Object.values(found).includes(undefined))

/** The option `cost` or `costs`, which fails if it lacks an amount for want of the body. */
export const needingParsedBody = <R extends object>(
  owner: string,
  name: string,
  option: ((request: R) => unknown) | undefined
): ((request: R) => unknown) | undefined => {
  if (typeof option !== "function") return option
  return (request) => {
    if (!awaitsParser(request as object as Request)) return option(request)
    const stop = watchBody(request as object as Request)
    const checked = (found: unknown) => {
      if (!stop() || !lacksAmount(found)) return found
      throw new Error(
        `${owner}: ${name} read the request's body before it was parsed; put the middleware after express.json(), or in a Fastify preHandler`
      )
    }
    const failed = (error: unknown) => {
      stop()
      throw error
    }
    let found
    try {
      found = option(request)
    } catch (error) {
      return failed(error)
    }
    return Predicate.isPromiseLike(found) ? found.then(checked, failed) : checked(found)
  }
}
