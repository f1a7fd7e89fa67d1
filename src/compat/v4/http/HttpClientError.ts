/**
 * Effect 4 has one error, whose `reason` is an object. These constructors return it.
 */
import * as Errors from "effect/http/HttpClientError"
import type { HttpClientRequest } from "effect/http/HttpClientRequest"
import type { HttpClientResponse } from "effect/http/HttpClientResponse"

export * from "effect/http/HttpClientError"

interface Fields {
  readonly request: HttpClientRequest
  readonly cause?: unknown
  readonly description?: string
}

const maker = <Kind extends string, Given extends Fields>(
  kinds: Record<Kind, new (fields: Given) => Errors.HttpClientErrorReason>
) =>
  function ({ reason, ...fields }: Given & { readonly reason: Kind }) {
    return new Errors.HttpClientError({ reason: new kinds[reason](fields as unknown as Given) })
  } as unknown as new (fields: Given & { readonly reason: Kind }) => Errors.HttpClientError

export type RequestError = Errors.HttpClientError
export const RequestError = maker<"Transport" | "Encode" | "InvalidUrl", Fields>({
  Transport: Errors.TransportError,
  Encode: Errors.EncodeError,
  InvalidUrl: Errors.InvalidUrlError
})

export type ResponseError = Errors.HttpClientError
export const ResponseError = maker<"StatusCode" | "Decode", Fields & { readonly response: HttpClientResponse }>({
  StatusCode: Errors.StatusCodeError,
  Decode: Errors.DecodeError
})
