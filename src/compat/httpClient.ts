/**
 * All that the HTTP client relies on in `@effect/platform` beyond its public interface.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import type { ResponseError } from "@effect/platform/HttpClientError"
import type { HttpClientRequest } from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"

type Request = HttpClientRequest
type AnyClient = HttpClient.HttpClient.With<unknown, unknown>

/** The two halves of a client. One gives a request its final form, and the other sends it. */
export interface Halves {
  readonly prepare: (request: Request) => Effect.Effect<Request, unknown, unknown>
  readonly send: (request: Effect.Effect<Request>) => Effect.Effect<HttpClientResponse, unknown, unknown>
}

export const halvesOf = <E, R>(client: HttpClient.HttpClient.With<E, R>): Halves => {
  const { postprocess, preprocess } = client as unknown as {
    preprocess: Halves["prepare"]
    postprocess: Halves["send"]
  }
  return { prepare: preprocess, send: postprocess }
}

export const makeClient = (
  prepare: Halves["prepare"],
  send: (request: Request) => Effect.Effect<HttpClientResponse, unknown, unknown>
): AnyClient => HttpClient.makeWith(Effect.flatMap(send), prepare)

const tryRemoteAddress = Option.liftThrowable((response: HttpClientResponse) => response.remoteAddress)

/** The stock `node:http` response throws once its kept-alive socket has gone back to the pool. */
export const remoteAddressOf = (response: HttpClientResponse): Option.Option<string> =>
  Option.flatten(tryRemoteAddress(response))

const fieldOf = (owner: unknown, name: string): unknown =>
  Predicate.isRecord(owner) && Object.hasOwn(owner, name) ? owner[name] : undefined

/** The response that a client made, without the wrapper that `HttpClient.make` puts around it. */
export const unwrapResponse = (response: HttpClientResponse): unknown => fieldOf(response, "original") ?? response

/** A web `Response`, undici's response data or Node's `IncomingMessage`. */
const sourceOf = (response: HttpClientResponse): unknown => fieldOf(unwrapResponse(response), "source")

/** A stock response's body as its client gave it: a web stream, a Node stream, or `null` for none. */
export const sourceBodyOf = (response: HttpClientResponse): unknown => {
  const source = sourceOf(response)
  return Predicate.hasProperty(source, "body") ? source.body : source
}

export const wasRedirected = (response: HttpClientResponse): boolean => {
  const source = sourceOf(response)
  return Predicate.hasProperty(source, "redirected") && source.redirected === true
}

/** A stock response caches a body that an inner wrapper, such as a logger, has read. Its source then has no more. */
export const cachedBodyOf = (response: HttpClientResponse): Effect.Effect<Uint8Array, ResponseError> | undefined => {
  const stock = unwrapResponse(response)
  if (fieldOf(stock, "arrayBufferBody")) return Effect.map(response.arrayBuffer, (buffer) => new Uint8Array(buffer))
  const hasText = fieldOf(stock, "textBody") ?? fieldOf(stock, "textEffect")
  return hasText ? Effect.map(response.text, (text) => new TextEncoder().encode(text)) : undefined
}
