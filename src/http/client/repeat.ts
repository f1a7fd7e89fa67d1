/**
 * Whether a request may be sent twice. A wrong yes charges a card twice or uploads an empty file, so every doubt is a no.
 */
import type { HttpBody } from "@effect/platform/HttpBody"
import { isHttpClientError } from "@effect/platform/HttpClientError"
import type { HttpClientRequest } from "@effect/platform/HttpClientRequest"
import * as Effect from "effect/Effect"
import { CallView } from "../../kernel/callView.js"
import { PolicyState } from "../../kernel/policyState.js"
import { contextOf } from "../../kernel/context.js"
import { causeChain } from "../../kernel/verdict.js"
import { NO_SETTINGS } from "../../kernel/policy.js"
import { CallState } from "../../kernel/callState.js"

const idempotentMethods: ReadonlySet<string> = new Set(["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"])

export const hasIdempotentMethod = (request: HttpClientRequest): boolean => idempotentMethods.has(request.method)

/** Nothing tells a stream that starts afresh from one that is spent, which would be sent as 0 bytes. */
export const isReplayable = (body: HttpBody): boolean => {
  if (body._tag !== "Raw") return body._tag !== "Stream"
  const raw = body.body
  return (
    typeof raw !== "object" ||
    raw === null ||
    ArrayBuffer.isView(raw) ||
    [ArrayBuffer, Blob, FormData, URLSearchParams].some((type) => raw instanceof type)
  )
}

const unconnectedCodes: ReadonlySet<unknown> = new Set([
  "EAI_AGAIN",
  "ECONNREFUSED",
  "ENOTFOUND",
  "UND_ERR_CONNECT_TIMEOUT"
])

type Link = Readonly<Record<string, unknown>>

const isUnconnected = (link: Link): boolean =>
  link.syscall === "connect" ||
  unconnectedCodes.has(link.code) ||
  (link._tag === "TimedOut" && link.limit === "connect")

/** `fetch` follows redirects unseen, so the connection that failed may be one that came after the request's own. */
const isElsewhere = (link: Link, url: URL): boolean => {
  const port = Number(url.port === "" ? (url.protocol === "https:" ? 443 : 80) : url.port)
  const isAddress = /^[\d.]+$/.test(url.hostname)
  return (
    (link.port ?? port) !== port ||
    (link.hostname ?? url.hostname) !== url.hostname ||
    (isAddress && (link.address ?? url.hostname) !== url.hostname)
  )
}

/** Whether an error shows that no connection was made for the request that was sent to `url`. */
export const neverLeft = (error: unknown, url: string): boolean => {
  if (!isHttpClientError(error) || error.reason !== "Transport" || error.request.url !== url) return false
  const chain = causeChain(error.cause)
  return chain.some(isUnconnected) && !(URL.canParse(url) && chain.some((link) => isElsewhere(link, new URL(url))))
}

const silent = new PolicyState(NO_SETTINGS, false)

/** Keeps enclosing policies from repeating a call, while the call's own policy may still repeat its attempts. */
export const onceFromOutside = <A, E, R>(call: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  Effect.withFiberRuntime<A, E, R>((fiber) =>
    contextOf(fiber).call === undefined
      ? call
      : (Effect.uninterruptibleMask((restore) =>
          CallView.open(new CallState(silent, call, fiber, undefined), { repeatable: false }, restore).perform()
        ) as Effect.Effect<A, E, R>)
  )
