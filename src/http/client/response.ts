/**
 * The platform's response interface over a `BodyBuffer`.
 */
import type * as Cookies from "@effect/platform/Cookies"
import type * as Headers from "@effect/platform/Headers"
import { ResponseError } from "@effect/platform/HttpClientError"
import type { HttpClientRequest } from "@effect/platform/HttpClientRequest"
import * as HttpClientResponse from "@effect/platform/HttpClientResponse"
import * as HttpIncomingMessage from "@effect/platform/HttpIncomingMessage"
import * as UrlParams from "@effect/platform/UrlParams"
import * as Effect from "effect/Effect"
import * as Inspectable from "effect/Inspectable"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import { type Batch, fromPull } from "../../compat/stream.js"
import { type Json, ResponseBase } from "../../compat/httpParts.js"
import {
  ABANDONED,
  abandonWhenCollected,
  type BodyBuffer,
  type Fault,
  fieldsOf
} from "../../transport/http-client/bodyBuffer.js"

/** All of a response but its body. */
export interface Head {
  readonly request: HttpClientRequest
  readonly status: number
  readonly headers: Headers.Headers
  readonly cookies: Cookies.Cookies
  readonly remoteAddress: Option.Option<string>
}

export class BufferedResponse extends ResponseBase implements HttpClientResponse.HttpClientResponse {
  readonly [HttpClientResponse.TypeId]: typeof HttpClientResponse.TypeId = HttpClientResponse.TypeId
  readonly [HttpIncomingMessage.TypeId]: typeof HttpIncomingMessage.TypeId = HttpIncomingMessage.TypeId
  readonly request: HttpClientRequest
  readonly status: number
  readonly headers: Headers.Headers
  readonly remoteAddress: Option.Option<string>
  readonly #head: Head
  readonly #body: BodyBuffer

  constructor(head: Head, body: BodyBuffer) {
    super(head)
    this.request = head.request
    this.status = head.status
    this.headers = head.headers
    this.remoteAddress = head.remoteAddress
    this.#head = head
    this.#body = body
    abandonWhenCollected(this, body)
  }

  /** Not a field, which a logger would print. */
  get body(): BodyBuffer {
    return this.#body
  }

  get cookies(): Cookies.Cookies {
    return this.#head.cookies
  }

  /**
   * A copy that only the caller holds, so that it is collected when the caller drops it. This one can be reached from
   * its socket, through the call's record of it.
   */
  copyForCaller(): BufferedResponse {
    return this.#body.isOpen ? new BufferedResponse(this, this.#body) : this
  }

  /** Reads the body to its end, so that no later read can fail for the network's sake. */
  buffer(maxBytes: number): Effect.Effect<void, ResponseError> {
    return Effect.mapError(this.#body.fill(maxBytes), (fault) => this.errorFor(fault))
  }

  get stream(): Stream.Stream<Uint8Array, ResponseError> {
    return Stream.suspend(() => {
      const pull = Effect.mapBoth(this.#body.reader(), {
        onFailure: (fault) => this.errorFor(fault),
        onSuccess: (chunks) => (chunks.length === 0 ? undefined : (chunks as unknown as Batch<Uint8Array>))
      })
      return Stream.ensuring(
        fromPull(Effect.succeed(pull)),
        Effect.sync(() => this.#body.fail(ABANDONED))
      )
    })
  }

  get arrayBuffer(): Effect.Effect<ArrayBuffer, ResponseError> {
    return Effect.flatMap(HttpIncomingMessage.MaxBodySize, (max) =>
      Effect.map(this.buffer(Option.isSome(max) ? Number(max.value) : Infinity), () => this.#body.bytes().buffer)
    )
  }

  get text(): Effect.Effect<string, ResponseError> {
    return Effect.tryMap(this.arrayBuffer, {
      try: (bytes) => new TextDecoder().decode(bytes),
      catch: (cause) => this.errorFor({ cause })
    })
  }

  get json(): Effect.Effect<Json, ResponseError> {
    return Effect.tryMap(this.text, {
      try: (text): Json => (text === "" ? null : JSON.parse(text)),
      catch: (cause) => this.errorFor({ cause })
    })
  }

  get urlParamsBody(): Effect.Effect<UrlParams.UrlParams, ResponseError> {
    return Effect.map(this.text, (text) => UrlParams.fromInput(new URLSearchParams(text)))
  }

  get formData(): Effect.Effect<FormData, ResponseError> {
    return Effect.tryMapPromise(this.arrayBuffer, {
      try: (bytes) =>
        new Response(bytes, { headers: { "content-type": this.headers["content-type"] ?? "" } }).formData(),
      catch: (cause) => this.errorFor({ cause })
    })
  }

  toJSON(): unknown {
    return {
      _id: "@effect/platform/HttpClientResponse",
      request: this.request.toJSON(),
      status: this.status,
      headers: Inspectable.redact(this.headers),
      remoteAddress: this.remoteAddress.toJSON()
    }
  }

  errorFor(fault: Fault): ResponseError {
    return new ResponseError({ request: this.request, response: this, reason: "Decode", ...fieldsOf(fault) })
  }
}
