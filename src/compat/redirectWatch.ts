/**
 * `fetch` follows redirects unseen, so a connection that it fails to make may come after the request was delivered.
 * Node's `fetch` is undici, which publishes each response on a diagnostics channel. That shows the redirects without
 * changing how they are followed.
 */

interface UndiciResponse {
  readonly request: { readonly origin?: unknown }
  readonly response: { readonly statusCode: number }
}

const redirectStatuses: ReadonlySet<number> = new Set([301, 302, 303, 307, 308])

/** Absent before Node 20.16. Bun and Deno have the module, but their `fetch` publishes nothing. */
const undiciResponses = () =>
  globalThis.process?.versions?.undici === undefined
    ? undefined
    : process.getBuiltinModule?.("diagnostics_channel")?.channel("undici:request:headers")

const originOf = (url: unknown): string | undefined =>
  URL.canParse(String(url)) ? new URL(String(url)).origin : undefined

const watches = new Set<RedirectWatch>()

const onResponse = (message: unknown): void => {
  const { request, response } = message as UndiciResponse
  if (!redirectStatuses.has(response.statusCode)) return
  const origin = originOf(request.origin)
  for (const watch of watches) watch.note(origin)
}

/** Watches during one attempt. A redirect of another request to the same origin also counts, which is the safe side. */
export class RedirectWatch {
  readonly #channel = undiciResponses()
  sawRedirect = false

  /** Without a URL, a redirect from any origin counts. */
  constructor(private readonly url: string | undefined) {}

  start(): void {
    if (watches.size === 0) this.#channel?.subscribe(onResponse)
    watches.add(this)
  }

  stop(): void {
    if (watches.delete(this) && watches.size === 0) this.#channel?.unsubscribe(onResponse)
  }

  note(origin: string | undefined): void {
    this.sawRedirect ||= origin === undefined || origin === (originOf(this.url) ?? origin)
  }

  /** Whether a client's error may have come after a redirect. `fetch` fails with a `TypeError`. */
  mayPrecede(error: unknown): boolean {
    const name = (error as Error | undefined)?.name
    // `FetchError` is from node-fetch, which publishes nothing.
    return this.sawRedirect || name === "FetchError" || (name === "TypeError" && this.#channel === undefined)
  }
}
