/**
 * What the option `respond` may give in any HTTP middleware, and how that replaces the usual response.
 */
import * as Predicate from "effect/Predicate"
import { checkOf } from "../../kernel/options.js"
import type { ProblemResponse } from "./refusalResponse.js"

/** The response that the middleware would send by itself. */
export interface UsualResponse {
  /** 429, 503 or 504. */
  readonly status: number
  /** One sentence that is fit to show to the client. */
  readonly detail: string
}

/** The parts of a response. Those that are left out stay as usual. */
export interface ResponseParts {
  readonly status?: number | undefined
  readonly headers?: Readonly<Record<string, string>> | undefined
  /** Text, bytes, or a value to send as JSON. */
  readonly body?: unknown
}

const check = checkOf("respond")
const encoder = new TextEncoder()
const PARTS: ReadonlyArray<string> = ["status", "headers", "body"]

const encode = (body: unknown): readonly [type: string, bytes: Uint8Array] => {
  if (body instanceof Uint8Array) return ["application/octet-stream", body]
  if (typeof body === "string") return ["text/plain; charset=utf-8", encoder.encode(body)]
  return ["application/json", encoder.encode(JSON.stringify(body))]
}

/** A response object has the status 200 unless it is given one, and a refusal must not pass for a success. */
export const statusOfResponse = (status: number, usual: UsualResponse): number =>
  status === 200 ? usual.status : status

/** It throws if `given` is not `ResponseParts`, or has a header that cannot be sent. */
export const withParts = (usual: ProblemResponse, given: unknown): ProblemResponse => {
  if (given === undefined) return usual
  // A response of another library's has a status of 200, and no keys of its own.
  const isPlain = Predicate.isRecord(given) && Object.prototype.toString.call(given) === "[object Object]"
  if (!isPlain || Object.keys(given).some((name) => !PARTS.includes(name))) {
    check.refuse("its result", given, "a response, or an object of status, headers and body")
  }
  const { body, headers, status } = given as ResponseParts
  const [type, bytes] = body === undefined ? [usual.headers["content-type"]!, usual.body] : encode(body)
  return {
    ...usual,
    status: check.integer("status", status ?? usual.status, { min: 200, max: 599 }),
    headers: { ...usual.headers, "content-type": type, ...Object.fromEntries(new Headers(headers)) },
    body: bytes
  }
}
