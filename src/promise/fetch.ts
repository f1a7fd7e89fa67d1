/**
 * Sends the attempts of an exchange with `fetch`, so that the rules of `HttpClientPolicy.wrap` hold for it too.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { RedirectWatch } from "../compat/redirectWatch.js"
import { BodyBuffer } from "../transport/http-client/bodyBuffer.js"
import { Exchange, type Sending } from "../transport/http-client/exchange.js"
import type { Received } from "../transport/http-client/receive.js"
import * as Rules from "../transport/http-client/rules.js"
import { type ClientOptions, type Settings, settingsOf } from "../transport/http-client/settings.js"
import { pumpWeb, toWebStream, webErrorFor } from "../transport/http-client/webBody.js"
import type { Verdict } from "../kernel/verdict.js"
import { PromiseWork } from "./ambient.js"
import type { Bridge } from "./bridge.js"
import { onAbort } from "./signals.js"

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>

/** What the functions among the options are told of a request. */
export interface FetchRequest {
  /** In upper case. */
  readonly method: string
  readonly url: string
  readonly headers: Headers
}

/** Those of `HttpClientPolicy.wrap`, and one more. */
export interface FetchOptions extends ClientOptions<FetchRequest, Response> {
  /** What sends each attempt. It must not retry by itself. Default: the global `fetch`. */
  readonly fetch?: Fetch | undefined
}

/** The standard lets a body that came from a stream be sent only in the modes "cors" and "same-origin". */
const cameFromStream = (request: Request): boolean => {
  const copy = request.clone()
  try {
    return new Request(copy, { method: "POST", mode: "no-cors" }).body === null
  } catch {
    copy.body?.cancel().catch(() => {})
    return true
  }
}

let seesStreams: boolean | undefined

/** Every `Request` shows its body as a stream. Where nothing tells what it was made of, it is sent once. */
const isReplayableRequest = (request: Request): boolean => {
  if (request.body === null) return true
  const streamed = { method: "POST", duplex: "half" }
  seesStreams ??= cameFromStream(new Request("http://localhost", { ...streamed, body: new ReadableStream() }))
  return seesStreams && !cameFromStream(request)
}

/** A new `Response` cannot be given these, and neither can its clones. */
const withFieldsOf = (source: Response, response: Response): Response => {
  const clone = response.clone.bind(response)
  const { redirected, status, statusText, type, url } = source
  const fields = { redirected, status, statusText, type, url, clone: () => withFieldsOf(source, clone()) }
  for (const [name, value] of Object.entries(fields)) {
    Object.defineProperty(response, name, { value, configurable: true, writable: true })
  }
  return response
}

class FetchExchange extends Exchange<FetchRequest, Response> {
  readonly enforceDeadline = true
  readonly #received = new WeakMap<object, Received>()
  readonly #work: PromiseWork<Response>
  readonly #signal: AbortSignal | undefined
  readonly #copiesRequest: boolean

  constructor(
    settings: Settings<FetchRequest, Response>,
    private readonly base: Fetch,
    private readonly given: Request | undefined,
    url: string,
    private readonly init: RequestInit
  ) {
    const headers = new Headers(init.headers ?? given?.headers)
    const method = (init.method ?? given?.method ?? "GET").toUpperCase()
    const hasOwnBody = given !== undefined && init.body == null
    const isReplayable = hasOwnBody ? isReplayableRequest(given) : Rules.isReplayable(init.body)
    super(settings, { method, url, headers }, (name) => headers.get(name) ?? undefined, isReplayable)
    this.#copiesRequest = hasOwnBody && given.body !== null && this.canReplay
    this.#signal = (init.signal === undefined ? given?.signal : init.signal) ?? undefined
    this.#work = new PromiseWork(this.#signal)
  }

  call(bridge: Bridge): Promise<Response> {
    let answered: Exit.Exit<unknown> = Exit.void
    const forCaller = (source: Response) => {
      answered = Exit.succeed(source)
      return this.#forCaller(source)
    }
    return bridge.run(
      (policy) => this.run(policy, forCaller),
      this.#signal,
      () => this.#work.end(answered)
    )
  }

  protected override answerOf(exit: Exit.Exit<unknown, unknown>): Received | undefined {
    return Exit.isSuccess(exit) ? this.#received.get(exit.value as object) : undefined
  }

  protected override verdictOfError(error: unknown): Verdict | undefined {
    return Rules.isTruncation(error) ? "transient" : undefined
  }

  protected override send(sending: Sending): Effect.Effect<Response, unknown, unknown> {
    const sent = this.#work.attempt(({ signal }) => this.#fetch(sending, signal))
    return Effect.uninterruptibleMask((restore) =>
      Effect.flatMap(restore(sent), (source) => {
        const body = new BodyBuffer()
        if (source.body === null) body.end()
        else pumpWeb(source.body, body)
        const { headers, redirected, status } = source
        const response = { status, headers: Object.fromEntries(headers), body, errorFor: webErrorFor }
        this.#received.set(source, response)
        if (!redirected && Rules.wasDeclined(status, Rules.getterOf(response))) this.withoutEffect.add(response)
        sending.take(source, response)
        return restore(this.readInside(source, response, sending))
      })
    )
  }

  async #fetch({ headers: added, needsProof, url }: Sending, signal: AbortSignal): Promise<Response> {
    const { base, given, init, request } = this
    const headers = new Headers(request.headers)
    for (const [name, value] of Object.entries(added)) headers.set(name, value)
    const copy = this.#copiesRequest ? given!.clone() : given
    const input = copy === undefined ? url : url === request.url ? copy : new Request(url, copy)
    const followsRedirects = (init.redirect ?? given?.redirect ?? "follow") === "follow"
    const redirects = needsProof && followsRedirects ? new RedirectWatch(url) : undefined
    redirects?.start()
    try {
      return await base(input, { ...init, headers, signal })
    } catch (error) {
      const neverConnected = Rules.failedToConnect(error, url) && redirects?.mayPrecede(error) !== true
      if (neverConnected) this.withoutEffect.add(error as object)
      throw error
    } finally {
      redirects?.stop()
    }
  }

  #forCaller(source: Response): Response {
    const body = this.#received.get(source)?.body
    if (body === undefined || source.body === null) return source
    const signal = this.#signal
    if (signal !== undefined) body.onSettled(onAbort(signal, () => body.fail({ cause: signal.reason, isOwn: true })))
    // The constructor refuses some statuses that a server can send.
    const status = Math.min(source.status, 599)
    return withFieldsOf(source, new Response(toWebStream(body), { status, headers: source.headers }))
  }
}

const globalFetch: Fetch = (input, init) => fetch(input, init)

export const makeFetch = (bridge: Bridge, options: FetchOptions): Fetch => {
  const settings = settingsOf("PromisePolicy.fetchWith", options, ["fetch"])
  const base = options.fetch ?? globalFetch
  return async (input, init) => {
    const given = typeof input === "object" && "url" in input ? input : undefined
    const url = given?.url ?? String(input as string | URL)
    return new FetchExchange(settings, base, given, url, init ?? {}).call(bridge)
  }
}
