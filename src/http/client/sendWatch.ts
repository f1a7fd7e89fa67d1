/**
 * A refused connection, or a server's word that it did not act, speaks for the last request that went out. Beneath an
 * attempt there may have been an earlier one: before a redirect, or before an inner retry. This proves that there was not.
 */
import { isHttpClientError } from "@effect/platform/HttpClientError"
import type { HttpClientRequest } from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Effect from "effect/Effect"
import { countingSends, isSameTarget, offered, partsOf } from "../../compat/httpParts.js"
import { type Halves, wasRedirected } from "../../compat/httpClient.js"
import { RedirectWatch } from "../../compat/redirectWatch.js"
import { wasDeclined } from "../../lib/status.js"
import { wasUndelivered } from "../../transport/http-client/rules.js"

export class SendWatch {
  readonly #redirects: RedirectWatch
  #sends = 0
  #reads = 0

  /** An RPC's request is made further in, and is not known. */
  constructor(private readonly request?: HttpClientRequest) {
    this.#redirects = new RedirectWatch(request?.url)
  }

  /** Runs the attempt. */
  around<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.acquireUseRelease(
      Effect.sync(() => this.#redirects.start()),
      () => countingSends(effect, () => this.#sends++),
      () => Effect.sync(() => this.#redirects.stop())
    )
  }

  /** Sends the request. An inner retry reads it again, which shows even while tracing is off. */
  send(client: Halves): ReturnType<Halves["send"]> {
    const read = Effect.suspend(() => {
      this.#reads++
      return offered(this.request!)
    })
    return this.around(Effect.suspend(() => client.send(read)))
  }

  get sentSeveral(): boolean {
    return this.#sends > 1 || this.#reads > 1
  }

  /** Whether an error proves that no server took the request. */
  wasNotDelivered(error: unknown): boolean {
    if (!isHttpClientError(error) || partsOf(error).reason !== "Transport") return false
    const { cause, request } = error
    return wasUndelivered(cause, request.url) && this.#isFirst(request) && !this.#redirects.mayPrecede(cause)
  }

  /** Whether a response proves that no server acted. */
  wasDeclined(response: HttpClientResponse): boolean {
    return (
      wasDeclined(response.status, (name) => response.headers[name]) &&
      this.#isFirst(response.request) &&
      !this.#redirects.sawRedirect &&
      !wasRedirected(response)
    )
  }

  #isFirst(reported: HttpClientRequest): boolean {
    return !this.sentSeveral && isSameTarget(this.request ?? reported, reported, this.#sends)
  }
}
