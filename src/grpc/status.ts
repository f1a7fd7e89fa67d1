/**
 * What the trailers of a gRPC status say about a failed call. The pushback rules are those of gRPC's retry design, A6.
 */
import type { Metadata } from "@grpc/grpc-js"
import type { GetHeader } from "../lib/headers.js"

export const PUSHBACK_TRAILER = "grpc-retry-pushback-ms"
export const PREVIOUS_ATTEMPTS_HEADER = "grpc-previous-rpc-attempts"
/** Ours: `refused` if the handler did not start, `cut` if the time that the caller sent ran out. */
export const OUTCOME_TRAILER = "x-request-outcome"
/**
 * A plain handler may write, call another server and pass that one's trailers on. So a client names each attempt in this
 * header, and a server says in the trailer of the same name which attempt it refused.
 */
export const ATTEMPT_ID = "x-request-attempt-id"

/** The method is in it because a handler may pass its request's headers on too. */
export const refusalIdOf = (path: string, headers: Metadata): string =>
  encodeURI(`${path}#${getterOf(headers)(ATTEMPT_ID)?.slice(0, 64) ?? ""}`)

/** Other implementations read the pushback into 32 bits, and grpc-js does so with the timeout. */
export const MAX_INT32 = 2 ** 31 - 1

export const getterOf =
  (metadata: Metadata): GetHeader =>
  (name) => {
    const values = metadata.get(name)
    return values.length === 0 ? undefined : values.join(", ")
  }

/** The wait that the server asks for. It is `Infinity`, which means stop, if it is negative or unreadable. */
export const readPushbackMillis = (trailers: Metadata): number | undefined => {
  const value = getterOf(trailers)(PUSHBACK_TRAILER)?.trim()
  return value === undefined ? undefined : /^\d{1,15}$/.test(value) ? Number(value) : Infinity
}

export const formatPushback = (millis: number): string =>
  millis === Infinity ? "-1" : String(Math.min(Math.ceil(millis), MAX_INT32))
