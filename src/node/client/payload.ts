/**
 * Every kind of `HttpBody` as bytes or a stream of bytes, with the headers that frame it.
 */
import type { HttpBody } from "@effect/platform/HttpBody"
import type { HttpClientRequest } from "@effect/platform/HttpClientRequest"
import { identity } from "effect/Function"
import * as Stream from "effect/Stream"

export type Content = Uint8Array | Stream.Stream<Uint8Array, unknown>

export interface Payload {
  readonly headers: Readonly<Record<string, string>>
  readonly content: Content
  /** What the headers promise. A stream that gives more or less would corrupt the connection. */
  readonly length: number | undefined
}

interface Encoded {
  readonly content: Content
  readonly type?: string | null
  readonly length?: number | undefined
}

const NOTHING = new Uint8Array(0)

/** `Response` encodes all that `fetch` accepts as a body, Node's streams included. */
const encodeRaw = (raw: unknown): Encoded => {
  if (raw === undefined || raw === null) return { content: NOTHING }
  if (typeof raw === "string") return { content: Buffer.from(raw) }
  if (raw instanceof ArrayBuffer) return { content: new Uint8Array(raw) }
  if (ArrayBuffer.isView(raw)) return { content: new Uint8Array(raw.buffer, raw.byteOffset, raw.byteLength) }
  const { body, headers } = new Response(raw as BodyInit)
  return {
    content: Stream.fromReadableStream({ evaluate: () => body!, onError: identity }),
    type: headers.get("content-type"),
    length: raw instanceof Blob ? raw.size : undefined
  }
}

const encode = (body: HttpBody): Encoded => {
  switch (body._tag) {
    case "Empty":
      return { content: NOTHING }
    case "Uint8Array":
      return { content: body.body }
    case "Raw":
      return encodeRaw(body.body)
    case "FormData":
      return encodeRaw(body.formData)
    case "Stream":
      return { content: body.stream, length: body.contentLength }
  }
}

/** It throws for a raw body that cannot be read, such as a locked stream. */
export const payloadOf = (request: HttpClientRequest): Payload => {
  const { content, length: known, type } = encode(request.body)
  const { "content-length": declared, "transfer-encoding": coding, ...headers } = { ...request.headers }
  // A form's type holds its boundary, so no other will do.
  if (type && (type.startsWith("multipart/") || !("content-type" in headers))) headers["content-type"] = type
  const isForm = type?.startsWith("multipart/") === true
  const stated = declared === undefined || isForm ? undefined : Number(declared)
  const length = content instanceof Uint8Array ? content.length : (known ?? stated)
  if (length === undefined) headers["transfer-encoding"] = coding ?? "chunked"
  else if (length !== 0 || request.body._tag !== "Empty") headers["content-length"] = String(length)
  return { headers, content, length }
}
