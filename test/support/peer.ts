import { FetchHttpClient, HttpClient } from "@effect/platform"
import { NodeHttpClient } from "@effect/platform-node"
import { Effect, Schedule } from "effect"
import * as Http from "node:http"
import * as Net from "node:net"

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
  "node:http": NodeHttpClient.layer,
  undici: NodeHttpClient.layerUndici
}
