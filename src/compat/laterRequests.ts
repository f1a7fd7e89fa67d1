/**
 * When `fetch` fails to connect, its error does not say whether an earlier request was delivered: one that was
 * redirected, or one that an SDK then retried. Node's `fetch` is undici, whose diagnostics channels show both.
 */
import { processWide } from "./fiber.js"

interface Message {
  readonly request: { readonly origin?: unknown; readonly path?: unknown; readonly headers?: unknown }
  /** Its headers are names and values in turn. */
  readonly response?: { readonly statusCode: number; readonly headers: unknown }
  readonly error?: unknown
}

const MAX_TARGETS = 1000
/** How the SDKs of OpenAI, Anthropic and others number their own retries. */
const SDK_RETRY = /x-stainless-retry-count\W+[1-9]/i

const seen = processWide("effect-resilience/LaterRequests/v1", () => ({
  isWatching: false,
  /** Where the latest redirects led, oldest first. */
  targets: new Set<string>(),
  errors: new WeakSet<object>()
}))

/** A URL without its query. */
const placeOf = (url: unknown, base: unknown): string | undefined => {
  const parsed = URL.canParse(String(url), String(base)) ? new URL(String(url), String(base)) : undefined
  return parsed && parsed.origin + parsed.pathname
}

const onResponse = (message: unknown): void => {
  const { request, response } = message as Required<Message>
  if (response.statusCode < 300 || response.statusCode >= 400 || !Array.isArray(response.headers)) return
  const index = response.headers.findIndex((each, at) => at % 2 === 0 && String(each).toLowerCase() === "location")
  const target = index < 0 ? undefined : placeOf(response.headers[index + 1], placeOf(request.path, request.origin))
  if (target === undefined) return
  seen.targets.delete(target)
  seen.targets.add(target)
  if (seen.targets.size > MAX_TARGETS) seen.targets.delete(seen.targets.values().next().value!)
}

const onError = (message: unknown): void => {
  const { error, request } = message as Message
  const isLater =
    seen.targets.has(placeOf(request.path, request.origin) ?? "") || SDK_RETRY.test(String(request.headers))
  if (isLater && error instanceof Error) seen.errors.add(error)
}

/** Subscribes once, for the life of the process. It does nothing outside Node, or before Node 20.16. */
export const watchLaterRequests = (): void => {
  if (seen.isWatching || globalThis.process?.versions?.undici === undefined) return
  seen.isWatching = true
  const channels = process.getBuiltinModule?.("diagnostics_channel")
  channels?.subscribe("undici:request:headers", onResponse)
  channels?.subscribe("undici:request:error", onError)
}

/** Whether an error is that of a request which may have followed another. */
export const endedLaterRequest = (error: object): boolean => seen.errors.has(error)
