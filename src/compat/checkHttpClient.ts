/**
 * Tries each private part of the stock HTTP client that `httpClient.ts` and `httpParts.ts` use, on a client that sends
 * nothing. Unnoticed, a change could hide a redirect, and so have a POST sent twice.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import * as HttpClientRequest from "@effect/platform/HttpClientRequest"
import * as HttpClientResponse from "@effect/platform/HttpClientResponse"
import * as Effect from "effect/Effect"
import { assume } from "./assume.js"
import { cachedBodyOf, halvesOf, sourceBodyOf, wasRedirected } from "./httpClient.js"
import { countingSends, offered, scopeSignalOf } from "./httpParts.js"

const NOWHERE = "http://localhost/"

let hasPassed = false

export const checkHttpClient = (): void => {
  if (hasPassed) return
  const source = { status: 200, headers: new Headers(), body: {}, redirected: true } as Response
  const client = HttpClient.make((sent) => Effect.succeed(HttpClientResponse.fromWeb(sent, source)))
  const respond = () => Effect.runSync(client.get(NOWHERE))

  assume("an HTTP client has one half that prepares a request and one that sends it", () => {
    const { prepare, send } = halvesOf(client)
    return typeof prepare === "function" && typeof send === "function"
  })

  assume("an HTTP client asks whether to trace each request that it sends", () => {
    let sends = 0
    Effect.runSync(countingSends(client.get(NOWHERE), () => sends++))
    return sends === 1
  })

  assume("an HTTP client shows the scope of withScope", () => {
    const request = HttpClientRequest.get(NOWHERE)
    const scoped = halvesOf(HttpClient.withScope(client)).send(offered(request))
    Effect.runSync(Effect.scoped(scoped) as Effect.Effect<unknown, unknown>)
    return scopeSignalOf(request)?.aborted === true
  })

  assume("an HTTP client's response keeps the one that it was made from", () => {
    const response = respond()
    return sourceBodyOf(response) === source.body && wasRedirected(response)
  })

  assume("an HTTP client's response shows that its body has been asked for", () =>
    (["text", "arrayBuffer"] as const).every((reader) => {
      const response = respond()
      return cachedBodyOf(response) === undefined && Effect.isEffect(response[reader]) && !!cachedBodyOf(response)
    })
  )
  hasPassed = true
}
