import { HttpApp, HttpRouter, HttpServer, HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Fiber, Mailbox, Random, Schedule, Stream, TestClock } from "effect"
import { ConcurrencyLimit, Policy, Timeout } from "effect-resilience"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/http"
import { Readable } from "node:stream"
import { isEffect4 } from "../../support/major.js"
import { connect } from "../../../examples/loopback.js"
import {
  bare,
  get,
  head,
  listen,
  listenHttp2,
  manualTime,
  open,
  send,
  until,
  untilLoad,
  UPGRADE,
  WEBSOCKET
} from "./harness.js"

const ok = HttpServerResponse.text("ok")
const request = HttpServerRequest.HttpServerRequest
const endless = Stream.repeat(Stream.make(new Uint8Array(32_768)), Schedule.spaced(5))
const talk = Effect.flatMap(HttpServerRequest.upgrade, (socket) => socket.run(() => Effect.void))

const handlers = {
  text: ok,
  large: HttpServerResponse.uint8Array(new Uint8Array(4_000_000)),
  hung: Effect.never,
  failing: Effect.die("broken"),
  reading: Effect.flatMap(request, ({ text }) => Effect.as(text, ok)),
  stream: HttpServerResponse.stream(endless),
  silent: HttpServerResponse.stream(Stream.never),
  replaced: HttpServerResponse.stream(endless, { status: 201 }),
  rejected: HttpServerResponse.stream(endless, { status: 202 }),
  piped: Effect.sync(() => HttpServerResponse.raw(new Readable({ read() {} }))),
  socket: Effect.as(talk, ok)
}

/** Every handler behind a limit, and middleware further out that counts requests and replaces or fails two responses. */
const start = (stages) =>
  Effect.gen(function* () {
    const policy = yield* Policy.make(stages)
    const requests = { begun: 0, ended: 0 }
    const router = HttpRouter.fromIterable(
      Object.entries(handlers).map(([name, handler]) => HttpRouter.makeRoute("*", `/${name}`, handler))
    )
    const app = Effect.acquireRelease(
      Effect.sync(() => requests.begun++),
      () => Effect.sync(() => requests.ended++)
    ).pipe(
      Effect.zipRight(HttpServerPolicy.middleware(policy)(router)),
      Effect.flatMap((response) =>
        response.status === 201 ? ok : response.status === 202 ? Effect.fail("rejected") : response
      )
    )
    const untilIdle = Effect.zipRight(
      untilLoad(policy, 0),
      until(() => requests.ended === requests.begun)
    )
    return { app, policy, requests, untilIdle }
  })

const pick = (items) => Effect.map(Random.nextIntBetween(0, items.length), (index) => items[index])
const path = pick(Object.keys(handlers))

describe.each([
  ["a limit", [ConcurrencyLimit.make({ limit: 12, queue: 12 })]],
  ["a limit under a timeout", [Timeout.make("1 hour"), ConcurrencyLimit.make({ limit: 12, queue: 12 })]]
])("behind %s, no permit, queue place or request scope outlives", (_, stages) => {
  const ordinary = Effect.flatMap(path, (name) =>
    pick([head(`GET /${name}`), head(`HEAD /${name}`), `${head(`POST /${name}`, "Content-Length: 2")}{}`])
  )
  /** Nothing can follow most of these on their socket. */
  const last = Effect.flatMap(path, (name) =>
    pick([
      head(`GET /${name}`),
      head(`GET /${name}`, "Connection: close"),
      `${head(`POST /${name}`, "Content-Length: 9")}{`,
      head(`POST /${name}`, "Content-Length: 9", "Expect: 100-continue")
    ])
  )
  const upgrade = Effect.flatMap(
    Effect.flatMap(path, (name) => pick([name, "socket"])),
    (name) =>
      pick([UPGRADE, WEBSOCKET, ["Connection: Upgrade", "Upgrade: h2c"]].map((lines) => head(`GET /${name}`, ...lines)))
  )
  const conversation = Effect.gen(function* () {
    if ((yield* Random.next) < 0.3) return [yield* upgrade]
    return [...(yield* Effect.replicateEffect(ordinary, yield* Random.nextIntBetween(0, 4))), yield* last]
  })

  it.scopedLive.each([1, 2, 3])("its HTTP/1.1 socket (seed %i)", (seed) =>
    Effect.gen(function* () {
      const { app, requests, untilIdle } = yield* start(stages)
      const port = yield* listen(HttpServer.serve(app))
      for (let round = 0, sent = 0; round < 4; round++) {
        const conversations = yield* Effect.replicateEffect(conversation, 8)
        const sockets = yield* Effect.forEach(conversations, (heads) => send(port, heads.join("")))
        sent += conversations.flat().length
        yield* until(() => requests.begun === sent)
        for (const socket of sockets) socket[yield* pick(["destroy", "resetAndDestroy", "end"])]()
        yield* untilIdle
      }
      expect((yield* get(port, {}, { path: "/text" })).body).toBe("ok")
    }).pipe(Effect.withRandom(Random.make(seed)))
  )

  it.scopedLive("a socket that has large responses waiting behind a silent one", () =>
    Effect.gen(function* () {
      const { app, requests, untilIdle } = yield* start(stages)
      const socket = yield* send(yield* listen(HttpServer.serve(app)), head("GET /silent"))
      for (const sent of [2, 3, 4]) {
        socket.write(head("GET /large"))
        yield* until(() => requests.begun === sent)
      }
      socket.destroy()
      yield* untilIdle
    })
  )

  it.scopedLive.each(["a reset", "the session's end"])("%s of its HTTP/2 stream", (ending) =>
    Effect.gen(function* () {
      const { app, requests, untilIdle } = yield* start(stages)
      const session = yield* listenHttp2(app)
      const streams = Object.keys(handlers).flatMap((name) =>
        ["GET", "POST"].map((method) =>
          session.request({ ":path": `/${name}`, ":method": method }).on("error", () => {})
        )
      )
      yield* until(() => requests.begun === streams.length)
      expect(requests.ended).toBeLessThan(streams.length)
      if (ending === "a reset") for (const stream of streams) stream.close(8)
      else session.destroy()
      yield* untilIdle
    })
  )
})

describe("a WebSocket route", () => {
  const serve = (handler, options?) =>
    Effect.gen(function* () {
      const policy = yield* ConcurrencyLimit.make({ limit: 1 })
      const router = HttpRouter.get(HttpRouter.empty, "/", Effect.as(handler, ok), options)
      return { policy, port: yield* listen(bare(HttpServerPolicy.middleware(policy), router)) }
    })

  it.scopedLive("that is uninterruptible gets an error for a bad handshake", () =>
    Effect.gen(function* () {
      const met = yield* Deferred.make()
      const { policy, port } = yield* serve(Effect.intoDeferred(Effect.flip(talk), met), { uninterruptible: true })
      yield* send(port, head("GET /", ...UPGRADE))
      const { _tag, reason } = yield* met
      // The reason is an object in Effect 4.
      expect([_tag, reason._tag ?? `Socket${reason}Error`]).toEqual(["SocketError", "SocketOpenError"])
      yield* untilLoad(policy, 0)
    })
  )

  it.scopedLive("goes on after its socket has closed, but not for ever", () =>
    Effect.gen(function* () {
      let hasGoneOn = false
      const { policy, port } = yield* serve(
        Effect.andThen(Effect.ignore(talk), () => ((hasGoneOn = true), Effect.never))
      )
      const socket = yield* send(port, head("GET /", ...WEBSOCKET))
      yield* until(() => socket.received.startsWith("HTTP/1.1 101"))
      yield* untilLoad(policy, 1)
      socket.end()
      yield* untilLoad(policy, 0)
      expect(hasGoneOn).toBe(true)
    })
  )
})

it.scopedLive("pipelined requests of a client that stays are all answered, in order", () =>
  Effect.gen(function* () {
    const echo = Effect.map(request, ({ url }) => HttpServerResponse.stream(Stream.encodeText(Stream.make(url))))
    const policy = yield* ConcurrencyLimit.make({ limit: 2, queue: 20 })
    const urls = Array.from({ length: 20 }, (_, index) => `/page-${index}`)
    const port = yield* listen(bare(HttpServerPolicy.middleware(policy), echo))
    const socket = yield* send(port, urls.map((url) => head(`GET ${url}`)).join(""))
    yield* until(() => socket.received.includes("/page-19"))
    expect(socket.received.match(/\/page-\d+/g)).toEqual(urls)
    yield* untilLoad(policy, 0)
  })
)

describe("a web handler's streamed body returns its permit", () => {
  const ask = (response, init?) =>
    Effect.gen(function* () {
      const policy = yield* ConcurrencyLimit.make({ limit: 1 })
      const handler = HttpApp.toWebHandlerRuntime(yield* Effect.runtime())(
        HttpServerPolicy.middleware(policy)(response)
      )
      const answer = yield* Effect.promise(() => handler(new Request("http://localhost/", init)))
      yield* Effect.addFinalizer(() => Effect.promise(async () => answer.body?.cancel()))
      return { answer, held: Effect.map(policy.state, ({ inFlight }) => inFlight) }
    })
  const chunks = Stream.forever(Stream.make(new Uint8Array(1)))

  it.scopedLive("when the request is aborted", () =>
    Effect.gen(function* () {
      const controller = new AbortController()
      const { held } = yield* ask(HttpServerResponse.stream(chunks), { signal: controller.signal })
      expect(yield* held).toBe(1)
      controller.abort()
      expect(yield* held).toBe(0)
    })
  )

  it.scopedLive("when no Response can be made of it", () =>
    Effect.gen(function* () {
      const { answer, held } = yield* ask(HttpServerResponse.stream(chunks, { status: 204 }))
      // Effect 4 drops the body instead.
      expect(answer.status).toBe(isEffect4 ? 204 : 500)
      yield* until(Effect.map(held, (count) => count === 0))
    })
  )

  it.scoped("when it has not been read for a minute, but not while it has nothing to say", () =>
    Effect.gen(function* () {
      const { held } = yield* ask(
        HttpServerResponse.stream(Stream.concat(Stream.drain(Effect.sleep("1 hour")), chunks))
      )
      yield* TestClock.adjust("1 hour")
      yield* TestClock.adjust("59 seconds")
      expect(yield* held).toBe(1)
      yield* TestClock.adjust("1 second")
      expect(yield* held).toBe(0)
    })
  )
})

describe("what a handler started for its streamed response", () => {
  it.scopedLive("feeds it to its end, and is interrupted with the request", () =>
    Effect.gen(function* () {
      const gate = Effect.unsafeMakeLatch()
      let producer
      const handler = Effect.gen(function* () {
        const mailbox = yield* Mailbox.make()
        const produce = Effect.all([mailbox.offer("a"), gate.await, mailbox.offer("b"), mailbox.end, Effect.never])
        producer = yield* Effect.fork(produce)
        return HttpServerResponse.stream(Stream.encodeText(Mailbox.toStream(mailbox)))
      })
      const client = open(yield* listen(bare(HttpServerPolicy.middleware(yield* Timeout.make("1 hour")), handler)))
      yield* Effect.zipRight(client.head, gate.open)
      expect((yield* client.answer).body).toBe("ab")
      expect((yield* Fiber.await(producer))._tag).toBe("Failure")
    })
  )

  it.scopedLive.each([
    ["the server's Timeout", [Timeout.make("1 minute")], {}],
    ["the caller's deadline", [], { "x-request-timeout-ms": "60000" }]
  ])("is not cut by %s, as a proxied event stream shows", ([, stages, headers]) =>
    Effect.gen(function* () {
      const gate = Effect.unsafeMakeLatch()
      const events = Stream.concat(Stream.make("a"), Stream.fromEffect(Effect.as(gate.await, "b")))
      const source = yield* listen(HttpServer.serve(HttpServerResponse.stream(Stream.encodeText(events))))
      const upstream = HttpClientPolicy.wrap(yield* connect, yield* Policy.make([]))
      const proxy = Effect.map(upstream.get(`http://127.0.0.1:${source}`), ({ stream }) =>
        HttpServerResponse.stream(stream)
      )
      const time = yield* manualTime
      const port = yield* time.provide(listen(bare(HttpServerPolicy.middleware(yield* Policy.make(stages)), proxy)))
      const client = open(port, headers)
      yield* client.head
      yield* Effect.zipRight(time.adjust("2 minutes"), gate.open)
      expect((yield* client.answer).body).toBe("ab")
    })
  )
})
