import { FetchHttpClient, HttpClient, HttpClientRequest } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Readable } from "node:stream"
import { countingSends, isSameTarget, offered, scopeSignalOf } from "../../src/compat/httpParts.js"
import * as Compat from "../../src/compat/httpClient.js"
import { RedirectWatch } from "../../src/compat/redirectWatch.js"
import { clients, peer } from "../support/peer.js"

const server = peer((response, _, { url }) =>
  url === "/moved" ? response.writeHead(302, { location: "/" }).end() : response.end("hello")
)

describe.each(["fetch", "node:http", "undici"])("the stock %s client", (name) => {
  const assumes = (title: string, body: (client, url: string) => Generator<any, void, any>) =>
    it.scopedLive(title, () =>
      Effect.zip(HttpClient.HttpClient, server).pipe(
        Effect.flatMap(([client, { url }]) => Effect.gen(() => body(client, url))),
        Effect.provide(clients[name])
      )
    )

  assumes("is made of a half that prepares a request and a half that sends it", function* (client, url) {
    const { prepare, send } = Compat.halvesOf(HttpClient.mapRequest(client, HttpClientRequest.prependUrl(url)))
    const request = yield* prepare(HttpClientRequest.get("/"))
    expect([request.url, (yield* send(Effect.succeed(request))).status]).toEqual([`${url}/`, 200])
  })

  assumes("asks whether to trace once for each request that it sends", function* (client, url) {
    let sends = 0
    yield* countingSends(Effect.repeatN(client.get(url), 1), () => sends++)
    expect(sends).toBe(2)
  })

  assumes("reports the request with the parameters that it was given", function* (client, url) {
    const request = HttpClientRequest.get(`${url}/`)
    expect(isSameTarget(request, (yield* client.execute(request)).request, 1)).toBe(true)
    expect(isSameTarget(request, HttpClientRequest.setUrl(request, new URL(url)))).toBe(false)
  })

  assumes("shows the scope of withScope for a request that it was offered", function* (client, url) {
    const request = HttpClientRequest.get(url)
    yield* Effect.scoped(Compat.halvesOf(HttpClient.withScope(client)).send(offered(request)))
    expect(scopeSignalOf(request)?.aborted).toBe(true)
  })

  assumes("keeps its own stream in the response's source", function* (client, url) {
    expect(Compat.sourceBodyOf(yield* client.get(url))).toBeInstanceOf(name === "fetch" ? ReadableStream : Readable)
  })

  assumes("caches a body that was read in a field of the response", function* (client, url) {
    for (const reader of name === "node:http" ? ["text"] : ["text", "arrayBuffer"]) {
      const response = yield* client.get(url)
      expect(Compat.cachedBodyOf(response)).toBeUndefined()
      yield* response[reader]
      expect(Buffer.from(yield* Compat.cachedBodyOf(response)).toString()).toBe("hello")
    }
  })
})

it.scopedLive("fetch publishes a redirect with its origin on undici's channel, and marks the response", () =>
  Effect.gen(function* () {
    const { url } = yield* server
    const watches = [new RedirectWatch(`${url}/moved`), new RedirectWatch("http://other.invalid/")]
    for (const watch of watches) watch.start()
    const responses = [yield* HttpClient.get(url)]
    const before = watches.map((watch) => watch.sawRedirect)
    responses.push(yield* HttpClient.get(`${url}/moved`))
    for (const watch of watches) watch.stop()
    expect([before, watches.map((watch) => watch.sawRedirect)]).toEqual([
      [false, false],
      [true, false]
    ])
    expect(responses.map(Compat.wasRedirected)).toEqual([false, true])
  }).pipe(Effect.provide(FetchHttpClient.layer))
)
