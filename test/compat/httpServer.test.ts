/** What `src/compat/httpServer.ts` assumes of Node and of `@effect/platform`, tried without the middleware. */
import { HttpApp, HttpServer, HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Cause, Deferred, Effect, Fiber, Stream } from "effect"
import { once } from "node:events"
import * as Handler from "../../src/compat/httpHandler.js"
import { addHeaders } from "../../src/compat/httpServer.js"
import { isEffect4 } from "../support/major.js"
import { head, listen, listenHttp2, send, until, UPGRADE, WEBSOCKET } from "../http/server/harness.js"

/** An app that notes each request, and answers it when the gate opens or the test ends. */
const holding = Effect.gen(function* () {
  const requests = []
  const gate = Effect.unsafeMakeLatch()
  const app = Effect.flatMap(HttpServerRequest.HttpServerRequest, (request) => {
    requests.push(request)
    return Effect.as(gate.await, HttpServerResponse.empty())
  })
  const arrived = (count) =>
    Effect.zipRight(
      Effect.addFinalizer(() => gate.open),
      Effect.as(
        until(() => requests.length === count),
        requests
      )
    )
  return { app, arrived, gate }
})

const receive = (...heads) =>
  Effect.gen(function* () {
    const { app, arrived, gate } = yield* holding
    const client = yield* send(yield* listen(HttpServer.serve(app)), heads.join(""))
    return { client, gate, requests: yield* arrived(heads.length) }
  })

describe("a Node request", () => {
  it.scopedLive("shows its message, its response, and an upgrade only if it asks for one", () =>
    Effect.gen(function* () {
      const [plain] = (yield* receive(head("GET /"))).requests
      expect(plain.source.httpVersionMajor).toBe(1)
      expect(plain.resolvedResponse.socket).toBe(plain.source.socket)
      expect(Handler.isUpgrade(plain)).toBe(false)
    })
  )

  it.scopedLive("upgrades through one member, as its modified copies do", () =>
    Effect.gen(function* () {
      const [request] = (yield* receive(head("GET /", ...UPGRADE))).requests
      expect(Handler.isUpgrade(request)).toBe(true)
      if (isEffect4) request.upgradeState.upgradeWith = () => Effect.succeed("ours")
      else request.upgradeEffect = Effect.succeed("ours")
      expect(yield* request.modify({ url: "/other" }).upgrade).toBe("ours")
    })
  )

  it.scopedLive("has an ended response without a socket once it is upgraded", () =>
    Effect.gen(function* () {
      const [request] = (yield* receive(head("GET /", ...WEBSOCKET))).requests
      const opened = yield* Deferred.make()
      const socket = yield* request.upgrade
      const onOpen = Deferred.succeed(opened, true)
      yield* Effect.forkScoped(isEffect4 ? Effect.zipRight(socket.reader, onOpen) : socket.run(() => {}, { onOpen }))
      yield* opened
      expect([request.resolvedResponse.socket, request.resolvedResponse.writableEnded]).toEqual([null, true])
    })
  )

  it.scopedLive("has no socket in its response while it is pipelined, and is told of its turn", () =>
    Effect.gen(function* () {
      const { gate, requests } = yield* receive(head("GET /"), head("GET /"))
      expect(requests[1].resolvedResponse.socket).toBeNull()
      const turn = once(requests[1].resolvedResponse, "socket")
      yield* gate.open
      expect((yield* Effect.promise(() => turn))[0]).toBe(requests[0].source.socket)
    })
  )

  it.scopedLive("that arrives behind unsent responses pauses its socket and its parser", () =>
    Effect.gen(function* () {
      const { client, requests } = yield* receive(head("GET /"), head("GET /"))
      requests[1].resolvedResponse.end(Buffer.alloc(100_000))
      client.write(head("GET /"))
      yield* until(() => requests.length === 3)
      const { socket } = requests[0].source
      expect([socket["_paused"], socket.isPaused(), typeof socket.parser.resume]).toEqual([true, true, "function"])
    })
  )

  it.scopedLive("keeps the callback of end as a last, one-time listener", () =>
    Effect.gen(function* () {
      const response = (yield* receive(head("GET /"), head("GET /"))).requests[1].resolvedResponse
      expect("listener" in response.rawListeners("finish").at(-1)).toBe(false)
      const callback = () => {}
      response.end("text", callback)
      expect(response.rawListeners("finish").at(-1).listener).toBe(callback)
    })
  )

  it.scopedLive("is not answered by the platform once its response has been ended", () =>
    Effect.gen(function* () {
      const { client, gate, requests } = yield* receive(head("GET /"), head("GET /"))
      requests[0].resolvedResponse.end()
      yield* gate.open
      yield* until(() => client.received.includes("204"))
      expect(client.received.match(/HTTP\/1.1 \d+/g)).toEqual(["HTTP/1.1 200", "HTTP/1.1 204"])
    })
  )

  it.scopedLive.each([
    ["text", (request) => request.text],
    ["stream", (request) => Stream.runDrain(request.stream)],
    ["multipartStream", (request) => Stream.runDrain(request.multipartStream)]
  ])("is read as %s through a data or readable listener", ([, read]) =>
    Effect.gen(function* () {
      const form = head("POST /", "Content-Length: 9", "Content-Type: multipart/form-data; boundary=b")
      const [request] = (yield* receive(form)).requests
      const listeners = () => request.source.listenerCount("data") + request.source.listenerCount("readable")
      expect(listeners()).toBe(0)
      const reader = yield* Effect.fork(read(request))
      yield* until(() => listeners() > 0)
      yield* Fiber.interrupt(reader)
    })
  )

  // Effect 4 gives each of these errors a type of its own.
  it.scopedLive.skipIf(isEffect4)(
    "shows the multipart parser's error in a defect's context, or as the cause of a file's error",
    () =>
      Effect.gen(function* () {
        const form = (type) => head("POST /", "Content-Length: 200", `Content-Type: multipart/form-data${type}`)
        const [unbounded] = (yield* receive(form(""))).requests
        const defect = Cause.squash(yield* Effect.cause(Stream.runDrain(unbounded.multipartStream)))
        expect(Handler.isBadForm(defect)).toBe(true)

        const part = '--b\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\nbegun'
        const { client, requests } = yield* receive(form("; boundary=b") + part)
        const rest = Effect.delay(
          Effect.sync(() => client.write("x".repeat(200 - part.length))),
          0
        )
        const read = (file) => Effect.zipLeft(Effect.flip(file.contentEffect), rest, { concurrent: true })
        const error = yield* Effect.flatten(Stream.runHead(Stream.mapEffect(requests[0].multipartStream, read)))
        expect([error.reason, Handler.isBadForm(error.cause)]).toEqual(["InternalError", true])
      })
  )

  it.scopedLive("over HTTP/2 shows its stream, which a reset marks as aborted", () =>
    Effect.gen(function* () {
      const { app, arrived, gate } = yield* holding
      const client = (yield* listenHttp2(app)).request().on("error", () => {})
      const [{ source }] = yield* arrived(1)
      expect([source.stream.endAfterHeaders, source.socket.destroyed]).toEqual([true, false])
      client.close(8)
      yield* until(() => source.socket.destroyed)
      expect(source.stream.aborted).toBe(true)
      yield* gate.open
    })
  )
})

it("a web request is read through the text, arrayBuffer and body of its source", async () => {
  const source = Object.defineProperties(new Request("http://localhost/", { method: "POST", body: "theirs" }), {
    text: { value: async () => "1" },
    arrayBuffer: { value: async () => new TextEncoder().encode(" 1").buffer },
    body: { value: new Response("3").body }
  })
  const app = Effect.flatMap(HttpServerRequest.HttpServerRequest, (request) =>
    Effect.all([
      request.json,
      Effect.map(request.arrayBuffer, ({ byteLength }) => byteLength),
      Stream.mkString(Stream.decodeText(request.stream))
    ])
  )
  const response = await HttpApp.toWebHandler(Effect.flatMap(app, HttpServerResponse.json))(source)
  expect(await response.json()).toEqual([1, 2, "3"])
})

it("a response is a plain record, so a copy with more headers is what setHeaders gives", () => {
  const response = HttpServerResponse.text("ok", { status: 201, headers: { kept: "1" } })
  expect(addHeaders(response, { added: "2" })).toStrictEqual(HttpServerResponse.setHeaders(response, { added: "2" }))
  expect(response.headers.added).toBeUndefined()
})
