/**
 * A real server on loopback, mounted in each of the ways that the platform offers, and a plain `node:http` client.
 */
import {
  HttpApi,
  HttpApiBuilder,
  HttpApiEndpoint,
  HttpApiGroup,
  type HttpApp,
  HttpLayerRouter,
  HttpRouter,
  HttpServer
} from "@effect/platform"
import { NodeHttpServer } from "@effect/platform-node"
import { Context, type Duration, Effect, Layer, Logger, Schedule, type Scope, TestClock, TestContext } from "effect"
import type { Policy } from "effect-resilience"
import { once } from "node:events"
import * as Http from "node:http"
import * as Http2 from "node:http2"
import * as Net from "node:net"

export type Handler = HttpApp.Default<unknown, Scope.Scope>
export type Middleware = <E, R>(app: HttpApp.Default<E, R>) => HttpApp.Default<E, R>
type Served = Layer.Layer<never, never, Layer.Layer.Success<ReturnType<typeof NodeHttpServer.layer>>>
type Mount = (middleware: Middleware, handler: Handler, route?: { uninterruptible: boolean }) => Served

const api = HttpApi.make("api").add(HttpApiGroup.make("all").add(HttpApiEndpoint.get("root", "/")))
const quiet = { disableLogger: true, disableListenLog: true }

const router = (handler: Handler, route?: { uninterruptible: boolean }) =>
  HttpRouter.empty.pipe(HttpRouter.get("/", handler, route))

const group = (handler: Handler, route?: { uninterruptible: boolean }) =>
  HttpApiBuilder.group(api, "all", (handlers) => handlers.handle("root", () => handler as HttpApp.Default, route))

/** The ways that have routes. */
export const routed = {
  "around an HttpRouter": (middleware, handler, route) => HttpServer.serve(middleware(router(handler, route))),
  "in HttpRouter.use": (middleware, handler, route) =>
    HttpServer.serve(HttpRouter.use(router(handler, route), middleware)),
  "on an HttpLayerRouter route": (middleware, handler, route) =>
    HttpLayerRouter.serve(
      Layer.provide(HttpLayerRouter.add("GET", "/", handler, route), HttpLayerRouter.middleware(middleware).layer),
      quiet
    ) as Served,
  "around an HttpLayerRouter": (middleware, handler, route) =>
    HttpLayerRouter.serve(
      Layer.merge(
        HttpLayerRouter.add("GET", "/", handler, route),
        HttpLayerRouter.middleware(middleware, { global: true })
      ),
      quiet
    ) as Served,
  "around an HttpApi": (middleware, handler, route) =>
    HttpApiBuilder.serve().pipe(
      Layer.provide(HttpApiBuilder.middleware(middleware)),
      Layer.provide(Layer.provide(HttpApiBuilder.api(api), group(handler, route)))
    )
} satisfies Record<string, Mount>

export const bare: Mount = (middleware, handler) => HttpServer.serve(middleware(handler))

export const mounts: Record<string, Mount> = { "around a bare app": bare, ...routed }

/** Yields the port. The server lives until the scope closes. */
export const listen = (served: Served) =>
  Effect.gen(function* () {
    const node = Http.createServer()
    const context = yield* served.pipe(
      Layer.provideMerge(NodeHttpServer.layer(() => node, { port: 0, host: "127.0.0.1" })),
      Layer.provide(Logger.remove(Logger.defaultLogger)),
      Layer.build
    )
    yield* Effect.addFinalizer(() => Effect.sync(() => node.closeAllConnections()))
    return (Context.get(context, HttpServer.HttpServer).address as HttpServer.TcpAddress).port
  })

/** A clock for a server that moves only when the test says so, while the test itself waits for sockets on real time. */
export const manualTime = Effect.gen(function* () {
  // In a fiber of its own, because the layer leaves its clock in the fiber that builds it.
  const clock = yield* Effect.promise(() =>
    Effect.runPromise(Effect.provide(TestClock.testClock(), TestContext.TestContext))
  )
  return {
    provide: <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.withClock(effect, clock),
    adjust: (duration: Duration.DurationInput) => clock.adjust(duration)
  }
})

/** Serves an app over HTTP/2 without TLS, and yields a client's session with it. */
export const listenHttp2 = (app: Handler) =>
  Effect.gen(function* () {
    const handler = yield* Effect.provide(NodeHttpServer.makeHandler(app), Logger.remove(Logger.defaultLogger))
    const server = Http2.createServer(handler as never).listen(0, "127.0.0.1")
    yield* Effect.promise(() => once(server, "listening"))
    const session = Http2.connect(`http://127.0.0.1:${(server.address() as Net.AddressInfo).port}`)
    yield* Effect.addFinalizer(() => Effect.sync(() => [session.destroy(), server.close()]))
    return session
  })

/** The head of a request, such as `head("GET /", "Expect: 100-continue")`. */
export const head = (line: string, ...headers: Array<string>): string =>
  [`${line} HTTP/1.1`, "Host: localhost", ...headers, "", ""].join("\r\n")

export const UPGRADE = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
export const WEBSOCKET = [...UPGRADE, "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="]

/** Writes to a socket of its own, which is destroyed when the scope closes. */
export const send = (port: number, text: string) =>
  Effect.acquireRelease(
    Effect.sync(() => {
      const socket = Object.assign(Net.connect(port, "127.0.0.1"), { received: "" })
      socket.on("error", () => {}).on("data", (bytes) => (socket.received += bytes.toString("latin1")))
      socket.write(text)
      return socket
    }),
    (socket) => Effect.sync(() => socket.destroy())
  )

export interface Answer {
  readonly status: number
  readonly headers: Http.IncomingHttpHeaders
  readonly body: string
}

/** Starts a request. `head` waits for the status line, `answer` for the whole body, and `leave` cuts the socket. */
export const open = (port: number, headers: Http.OutgoingHttpHeaders = {}, options: Http.RequestOptions = {}) => {
  const request = Http.request({ host: "127.0.0.1", port, headers, agent: false, ...options })
  const head = new Promise<Http.IncomingMessage>((resolve, reject) =>
    request.on("response", resolve).on("error", reject).end()
  )
  const answer = head.then(async (response): Promise<Answer> => {
    const body = Buffer.concat(await response.toArray()).toString()
    return { status: response.statusCode!, headers: response.headers, body }
  })
  answer.catch(() => {})
  return {
    head: Effect.promise(() => head),
    answer: Effect.promise(() => answer),
    leave: Effect.sync(() => request.destroy())
  }
}

export const get = (...args: Parameters<typeof open>): Effect.Effect<Answer> =>
  Effect.suspend(() => open(...args).answer)

/** Waits for something that the other end of a socket brings about, and dies if it has not come in 20 seconds. */
export const until = (condition: Effect.Effect<boolean> | (() => boolean)): Effect.Effect<void> => {
  const error = new Error("a condition did not come to hold")
  return Effect.repeat(Effect.isEffect(condition) ? condition : Effect.sync(condition), {
    schedule: Schedule.spaced(2),
    until: (holds) => holds
  }).pipe(Effect.timeoutFail({ duration: "20 seconds", onTimeout: () => error }), Effect.orDie, Effect.asVoid)
}

/** Waits until a policy's concurrency limit has this many permits in use and calls in its queue. */
export const untilLoad = (policy: Policy.Policy<unknown>, inFlight: number, queued = 0): Effect.Effect<void> =>
  until(
    Effect.map(policy.snapshot, ({ stages }) =>
      stages.some(({ state }) => state.inFlight === inFlight && state.queued === queued)
    )
  )
