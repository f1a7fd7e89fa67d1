import { FetchHttpClient, HttpClient } from "@effect/platform"
import { NodeHttpClient } from "@effect/platform-node"
import { Effect, Layer, Schedule } from "effect"
import { Backoff, Policy, Retry } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { PhaseTimeouts } from "effect-resilience/node"
import * as Http from "node:http"
import * as Net from "node:net"
import { partsOf } from "../../src/compat/httpParts.js"

/** Listens on a loopback port for as long as the scope lasts, and counts its connections. */
export const listen = (server: Net.Server, scheme = "http") =>
  Effect.gen(function* () {
    const sockets = new Set<Net.Socket>()
    let connections = 0
    server.on("connection", (socket) => {
      connections++
      sockets.add(socket)
      socket.on("error", () => {}).on("close", () => sockets.delete(socket))
    })
    yield* Effect.acquireRelease(
      Effect.async<void>((resume) => void server.listen(0, "127.0.0.1", () => resume(Effect.void))),
      () =>
        Effect.sync(() => {
          server.close()
          for (const socket of sockets) socket.destroy()
        })
    )
    const { port } = server.address() as Net.AddressInfo
    return { url: `${scheme}://127.0.0.1:${port}`, port, sockets, connections: () => connections }
  })

export interface Seen {
  readonly method: string
  readonly url: string
  readonly headers: Http.IncomingHttpHeaders
  readonly body: string
  readonly at: number
  /** Whether the response has ended, or lost its connection. */
  closed: boolean
}

/** A plain `node:http` server. `answer` runs once a request's body has arrived, with that request's number from 1. */
export const peer = (answer: (response: Http.ServerResponse, nth: number, request: Seen) => unknown) =>
  Effect.suspend(() => {
    const seen: Array<Seen> = []
    const server = Http.createServer({ keepAliveTimeout: 60_000 }, (request, response) => {
      const at = performance.now()
      const chunks: Array<Buffer> = []
      request.on("data", (chunk) => chunks.push(chunk))
      request.on("end", () => {
        const { headers, method, url } = request
        const each = { method: method!, url: url!, headers, body: Buffer.concat(chunks).toString(), at, closed: false }
        response.on("close", () => (each.closed = true))
        answer(response, seen.push(each), each)
      })
    })
    return Effect.map(listen(server), (listening) => ({ ...listening, seen }))
  })

/** The URL of a loopback port that was ours a moment ago, and now refuses connections. */
export const closedUrl = Effect.scoped(
  Effect.flatMap(
    Effect.sync(() => Net.createServer()),
    (server) => Effect.map(listen(server), ({ url }) => url)
  )
)

/** Waits until something holds, and fails the test if it has not after 20 s. */
export const eventually = (holds: () => boolean) =>
  Effect.sync(holds).pipe(
    Effect.repeat({ until: (done) => done, schedule: Schedule.spaced(5) }),
    Effect.timeoutFail({ duration: "20 seconds", onTimeout: () => new Error(`never came true: ${String(holds)}`) })
  )

export const clients = {
  fetch: FetchHttpClient.layer,
  "node:http": Layer.provide(NodeHttpClient.layerWithoutAgent, NodeHttpClient.makeAgentLayer({ keepAlive: true })),
  undici: NodeHttpClient.layerUndici,
  phased: PhaseTimeouts.layer()
}

export const retry = (times = 2) => Retry.make({ times, backoff: Backoff.fixed(1), budget: false })

/** The client in reach, wrapped in a policy of these stages. */
export const wrapped = (
  stages: ReadonlyArray<Policy.Stage<unknown, never, never>>,
  options?: HttpClientPolicy.Options
) =>
  Effect.zipWith(HttpClient.HttpClient, Policy.make(stages), (client, policy) =>
    client.pipe(HttpClientPolicy.wrap(policy, options))
  )

/** A stage that notes the verdict on each result beneath it. */
export const spy = (verdicts: Array<Policy.Verdict>) =>
  Effect.sync(() =>
    Policy.stage({
      name: "spy",
      cooperative: true,
      run: (next, call) => Effect.onExit(next(call), (exit) => Effect.sync(() => verdicts.push(call.verdict(exit))))
    })
  )

/** A client's error in the form that it has in Effect 3. */
export const inThree = (error) =>
  error._tag === "HttpClientError"
    ? { ...partsOf(error), _tag: error.response ? "ResponseError" : "RequestError" }
    : error
