import { HttpClient } from "@effect/platform"
import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Auto } from "effect-resilience"
import { clients, closedUrl, eventually, peer, spy, wrapped } from "../../support/peer.js"

const auto = Auto.make({ timeout: "8 seconds" })
const test = (name: string, body: () => Generator<any, void, any>) =>
  it.scopedLive(name, () => Effect.provide(Effect.gen(body), clients["node:http"]) as Effect.Effect<void, never, never>)

test("a 503 is retried, unless the server forbids it or the request is a POST", function* () {
  const server = yield* peer((response, nth, { url }) =>
    response.writeHead(nth === 2 ? 200 : 503, url === "/final" ? { "x-should-retry": "false" } : {}).end("body")
  )
  const client: HttpClient.HttpClient = yield* wrapped([auto])
  expect((yield* client.get(server.url)).status).toBe(200)
  expect((yield* client.get(`${server.url}/final`)).status).toBe(503)
  expect((yield* client.post(server.url)).status).toBe(503)
  expect(server.seen).toHaveLength(4)
})

test("a POST that was refused a connection is sent again", function* () {
  const verdicts = []
  const client = yield* wrapped([auto, spy(verdicts)])
  yield* Effect.forkScoped(client.post(yield* closedUrl))
  yield* eventually(() => verdicts.length > 1)
  expect(verdicts.slice(0, 2)).toEqual(["transient", "transient"])
})

test("a request that hangs is sent again, and its socket is closed", function* () {
  let isClosed = false
  const server = yield* peer((response, nth) =>
    nth === 2 ? response.on("close", () => (isClosed = true)) : response.end(`answer ${nth}`)
  )
  const client = yield* wrapped([auto])
  yield* (yield* client.get(server.url)).text
  expect(yield* (yield* client.get(server.url)).text).toBe("answer 3")
  yield* eventually(() => isClosed)
})

test("a PUT or DELETE is retried, but is resent while it runs only if it is declared idempotent", function* () {
  const copiesOf = (method: "put" | "del", options = {}) =>
    Effect.gen(function* () {
      // The first write fails, and the second is far slower than the reads that overtake it.
      let writes = 0
      const server = yield* peer((response, _, request) => {
        if (request.method === "GET") response.end()
        else if (++writes === 1) response.writeHead(503).end()
        else setTimeout(() => response.end(), writes === 2 ? 2000 : 0)
      })
      const client = yield* wrapped([auto], options)
      const reads = Effect.forever(
        Effect.delay(
          Effect.flatMap(client.get(server.url), ({ text }) => text),
          50
        )
      )
      yield* Effect.raceFirst(Effect.delay(client[method](server.url), 300), reads)
      return writes
    })
  const cases = [copiesOf("put"), copiesOf("del"), copiesOf("put", { idempotent: () => true })]
  expect(yield* Effect.all(cases, { concurrency: "unbounded" })).toEqual([2, 2, 3])
})

test("one Retry-After keeps the next request back too", function* () {
  const times: Array<number> = []
  const server = yield* peer((response, nth) => {
    times.push(performance.now())
    response.writeHead(nth === 1 ? 429 : 200, nth === 1 ? { "retry-after": "1" } : {}).end()
  })
  const client = yield* wrapped([auto])
  yield* client.post(server.url)
  expect((yield* client.get(server.url)).status).toBe(200)
  expect(times[1]! - times[0]!).toBeGreaterThanOrEqual(1000)
})
