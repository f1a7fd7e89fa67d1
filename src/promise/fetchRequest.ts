/**
 * `fetch` reads its arguments when it is called, and a program may change them straight afterwards. A policy sends
 * later, and perhaps several times, so it copies them at the call. They keep their form, since the `fetch` that gets
 * them may be undici's, node-fetch or a wrapper, and each takes only its own classes.
 */
import * as Predicate from "effect/Predicate"
import { classOf, isReplayable } from "../transport/http-client/rules.js"

/** They are read by name, since a `Request` may stand for the options, and spreading one gives nothing. */
const INIT_KEYS = [
  "body",
  "cache",
  "credentials",
  "dispatcher",
  "duplex",
  "headers",
  "integrity",
  "keepalive",
  "method",
  "mode",
  "priority",
  "redirect",
  "referrer",
  "referrerPolicy",
  "signal"
]

/** In UTF-8, for each unit of UTF-16. */
const MOST_BYTES_A_CHAR = 3

const membersOf = (source: object): RequestInit =>
  Object.fromEntries(INIT_KEYS.map((key) => [key, Reflect.get(source, key)]).filter(([, value]) => value !== undefined))

const copyBody = (body: BodyInit): BodyInit => {
  if (ArrayBuffer.isView(body)) return new Uint8Array(body.buffer, body.byteOffset, body.byteLength).slice()
  if (!isReplayable(body)) return body
  switch (classOf(body)) {
    case "ArrayBuffer":
      return (body as ArrayBuffer).slice(0)
    case "URLSearchParams":
      return new URLSearchParams(body as URLSearchParams)
    case "FormData": {
      const copy = new (body.constructor as typeof FormData)()
      for (const [name, value] of body as FormData) copy.append(name, value)
      return copy
    }
    default:
      return body
  }
}

/** A copy of headers with others set. A list or a record stays one, which keeps the case and order of its names. */
const withHeaders = (given: HeadersInit, added: Readonly<Record<string, string>>): HeadersInit => {
  const isKept = ([name]: ReadonlyArray<unknown>) => !Object.hasOwn(added, String(name).toLowerCase())
  if (!Predicate.isIterable(given)) return { ...Object.fromEntries(Object.entries(given).filter(isKept)), ...added }
  if (classOf(given) !== "Headers") {
    const pairs = Array.from(given as Iterable<[string, string]>, (pair): [string, string] => [...pair])
    return [...pairs.filter(isKept), ...Object.entries(added)]
  }
  const headers = new (given.constructor as typeof Headers)(given as Headers)
  for (const [name, value] of Object.entries(added)) headers.set(name, value)
  return headers
}

/** The standard lets a body that came from a stream be sent only in the modes "cors" and "same-origin". */
const cameFromStream = (request: Request): boolean => {
  const copy = request.clone()
  try {
    return new (copy.constructor as typeof Request)(copy, { method: "POST", mode: "no-cors" }).body === null
  } catch {
    copy.body?.cancel().catch(() => {})
    return true
  }
}

/** Whether `cameFromStream` works for a class. Not every runtime keeps that rule, nor every subclass the constructor. */
const showsStreams = (Class: typeof Request): boolean => {
  try {
    const streamed = { method: "POST", duplex: "half", body: new ReadableStream() }
    return cameFromStream(new Class("http://localhost", streamed))
  } catch {
    return false
  }
}

const showsStreamsByClass = new WeakMap<object, boolean>()

/** Every `Request` shows its body as a stream. Where nothing tells what it was made of, it is sent once. */
const isReplayableRequest = (request: Request): boolean => {
  if (classOf(request.body) !== "ReadableStream") return false
  const Class = request.constructor as typeof Request
  if (!showsStreamsByClass.has(Class)) showsStreamsByClass.set(Class, showsStreams(Class))
  return showsStreamsByClass.get(Class)! && !cameFromStream(request)
}

/** The arguments of one call of `fetch`, as they were at that call. It throws where `fetch` would reject. */
export class FetchArguments {
  readonly url: string
  /** In upper case. */
  readonly method: string
  readonly headers: Headers
  readonly signal: AbortSignal | undefined
  readonly followsRedirects: boolean
  readonly isBodyReplayable: boolean
  readonly #request: Request | undefined
  readonly #init: RequestInit & { headers: HeadersInit }
  /** Whether the body is the `Request`'s, and not one from the options. */
  readonly #hasOwnBody: boolean
  #ownBody: Promise<Blob> | undefined

  constructor(input: string | URL | Request, given: RequestInit | undefined) {
    const request = typeof input === "object" && "url" in input ? input : undefined
    const members = membersOf(given ?? {})
    const init = { ...given, ...members }
    if (init.body != null) init.body = copyBody(init.body)
    // Any option makes `fetch` forget a request's referrer, and an attempt always has options.
    if (request?.referrer && Object.keys(members).length === 0) {
      init.referrer = request.referrer
      init.referrerPolicy = request.referrerPolicy
    }
    this.#request = request
    this.#init = { ...init, headers: withHeaders(init.headers ?? request?.headers ?? {}, {}) }
    this.#hasOwnBody = init.body == null && request?.body != null

    this.url = request?.url ?? String(input as string | URL)
    this.method = (init.method ?? request?.method ?? "GET").toUpperCase()
    this.headers = new Headers(this.#init.headers)
    this.signal = (init.signal === undefined ? request?.signal : init.signal) ?? undefined
    this.followsRedirects = (init.redirect ?? request?.redirect ?? "follow") === "follow"
    this.isBodyReplayable = this.#hasOwnBody ? isReplayableRequest(request!) : isReplayable(init.body)
  }

  /** The most bytes that an attempt sends, which is `Infinity` for a form or a stream. `kept` is that of `keepBody`. */
  mostBytes(kept: Blob | undefined): number {
    const body = kept ?? this.#init.body ?? (this.#hasOwnBody ? {} : "")
    if (typeof body === "string" || body instanceof URLSearchParams) return MOST_BYTES_A_CHAR * String(body).length
    const { byteLength, size } = body as { byteLength?: number; size?: number }
    return byteLength ?? size ?? Infinity
  }

  /** Whether an error of `fetch` is its refusal of these arguments, as that of a bad URL is. */
  areRefusedWith(error: unknown, url: string): boolean {
    try {
      // oxlint-disable-next-line no-new -- The constructor checks what `fetch` does.
      new Request(url, { ...this.#init, body: this.#init.body == null ? null : "", signal: null })
      return false
    } catch (refusal) {
      return (refusal as Error).message === (error as Error | undefined)?.message
    }
  }

  /**
   * Reads a `Request`'s body, once for all attempts. A clone for each would lose the request's dispatcher. The `Blob`
   * has no type, which would become a header.
   */
  keepBody(): Promise<Blob> | undefined {
    if (!this.#hasOwnBody) return undefined
    return (this.#ownBody ??= this.#request!.arrayBuffer().then((bytes) => new Blob([bytes])))
  }

  /** The arguments of one attempt. `body` is that of `keepBody`. */
  forAttempt(
    url: string,
    headers: Readonly<Record<string, string>>,
    signal: AbortSignal,
    body: Blob | undefined
  ): [string | Request, RequestInit] {
    const request = this.#request
    const init = { ...this.#init, ...(body && { body }), headers: withHeaders(this.#init.headers, headers), signal }
    if (request === undefined) return [url, init]
    // A request's own URL cannot be changed, so for a balancer's endpoint its members become options.
    return url === this.url
      ? [request, init]
      : [url, { ...membersOf(request), ...init, body: init.body ?? request.body }]
  }
}
