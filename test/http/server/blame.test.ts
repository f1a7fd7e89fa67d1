import {
  HttpApp,
  HttpRouter,
  HttpServer,
  HttpServerRequest,
  HttpServerRespondable,
  HttpServerResponse
} from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Schema, Stream } from "effect"
import { Deadline, Policy, RateLimit, Timeout } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { head, listen, listenHttp2, manualTime, send, until, WEBSOCKET } from "./harness.js"

const ok = HttpServerResponse.text("ok")
const status = (code) => HttpServerResponse.empty({ status: code })
const reading = (read) => Effect.as(Effect.flatMap(HttpServerRequest.HttpServerRequest, read), ok)
const json = reading((request) => request.json)
const post = (body, length = body.length, ...headers) => head("POST /", `Content-Length: ${length}`, ...headers) + body
const wrapped = Effect.mapError((cause) => new Error("wrapped", { cause }))
const swallowed = Effect.orElse(() => status(500))

/** A handler under a timeout of 10 seconds, on a clock that the test moves, and the verdict that a breaker would get. */
const watched = (handler) =>
  Effect.gen(function* () {
    const seen = { hasStarted: false, verdict: undefined }
    const spy = Policy.stage({
      name: "spy",
      cooperative: true,
      run: (next, call) =>
        Effect.onExit(next(call), (exit) =>
          Effect.sync(() => call.whenReleased(exit, (verdict) => (seen.verdict = verdict)))
        )
    })
    const policy = yield* Policy.make([Effect.succeed(spy), Timeout.make("10 seconds")], { hungAfter: "1 second" })
    const app = HttpServerPolicy.middleware(policy)(Effect.suspend(() => ((seen.hasStarted = true), handler)))
    return {
      app,
      time: yield* manualTime,
      started: until(() => seen.hasStarted),
      verdict: Effect.map(
        until(() => seen.verdict !== undefined),
        () => seen.verdict
      )
    }
  })

/** `script` plays the client, once the handler has started. */
const verdictOf = (handler, text, script = () => Effect.void) =>
  Effect.gen(function* () {
    const { app, started, time, verdict } = yield* watched(handler)
    const socket = yield* send(yield* time.provide(listen(HttpServer.serve(app))), text)
    yield* started
    yield* script({ socket, wait: time.adjust })
    return yield* verdict
  })

const stay = ({ wait }) => wait("10 seconds")
const leave = ({ socket, wait }) => Effect.map(wait("5 seconds"), () => socket.destroy())

describe("a bad request says nothing", () => {
  const form = reading((request) => Stream.runDrain(request.multipartStream))
  const cases = [
    ["bad JSON", json, post("{")],
    ["the wrong shape", Effect.as(HttpServerRequest.schemaBodyJson(Schema.Number), ok), post("{}")],
    ["a form without a boundary", form, post("x", 1, "Content-Type: multipart/form-data")],
    ["a form without an end", form, post("x", 1, "Content-Type: multipart/form-data; boundary=b")],
    ["no route", HttpRouter.empty, head("GET /")]
  ]
  for (const [how, change] of Object.entries({ error: (same) => same, defect: Effect.orDie, cause: wrapped })) {
    it.scopedLive.each(cases)(`%s, as a${how === "error" ? "n" : ""} ${how}`, ([, handler, text]) =>
      Effect.map(verdictOf(change(handler), text), (verdict) => expect(verdict).toBe("ignore"))
    )
  }
})

it.scopedLive.each([
  [200, "success"],
  [404, "success"],
  [409, "success"],
  [400, "ignore"],
  [401, "ignore"],
  [429, "ignore"],
  [500, "transient"],
  [501, "failure"]
])("a response or an error with the status and verdict %j", ([code, verdict]) =>
  Effect.gen(function* () {
    expect(yield* verdictOf(status(code), head("GET /"))).toBe(verdict)
    const error = { [HttpServerRespondable.symbol]: () => status(code) }
    expect(yield* verdictOf(Effect.fail(error), head("GET /"))).toBe(code < 500 ? verdict : "failure")
  })
)

describe("an upload", () => {
  const readers = {
    text: json,
    stream: reading((request) => Stream.runDrain(request.stream)),
    "text, with its error swallowed": swallowed(json),
    "text, with a limit of its own": Effect.orDie(Effect.timeout(json, "2 seconds"))
  }
  for (const [name, handler] of Object.entries(readers)) {
    it.scopedLive(`that stalls or is abandoned says nothing, read as ${name}`, () =>
      Effect.gen(function* () {
        expect(yield* verdictOf(handler, post("{", 9), stay)).toBe("ignore")
        expect(yield* verdictOf(handler, post("{", 9), leave)).toBe("ignore")
        expect(yield* verdictOf(handler, post("", 9, "Expect: 100-continue"), stay)).toBe("ignore")
      })
    )
  }

  it.scopedLive.each([
    [9, "ignore"],
    [1, "transient"]
  ])("that takes this many of the 10 seconds gives the timeout this verdict: %j", ([seconds, verdict]) =>
    Effect.gen(function* () {
      let hasRead = false
      const handler = Effect.andThen(json, () => ((hasRead = true), Effect.never))
      const script = ({ socket, wait }) =>
        Effect.all([
          wait(seconds * 1000),
          Effect.sync(() => socket.write("}")),
          until(() => hasRead),
          wait(10_000 - seconds * 1000)
        ])
      expect(yield* verdictOf(handler, post("{", 2), script)).toBe(verdict)
    })
  )

  it.scopedLive("does not excuse a handler that hangs without reading it", () =>
    Effect.map(verdictOf(Effect.never, post("{", 9), stay), (verdict) => expect(verdict).toBe("transient"))
  )

  it.scopedLive.each(["stalls", "is reset"])("that %s says nothing over HTTP/2", (ending) =>
    Effect.gen(function* () {
      const { app, started, time, verdict } = yield* watched(json)
      const stream = (yield* time.provide(listenHttp2(app))).request({ ":method": "POST" }).on("error", () => {})
      yield* Effect.zipRight(started, time.adjust(ending === "stalls" ? "10 seconds" : "5 seconds"))
      stream.destroy()
      expect(yield* verdict).toBe("ignore")
    })
  )

  it.scopedLive.each(["text", "stream"])("to a web handler says nothing only if it stalls, read as %s", (name) =>
    Effect.gen(function* () {
      for (const isWhole of [false, true]) {
        let hasRead = false
        const { app, started, time, verdict } = yield* watched(
          Effect.andThen(readers[name], () => ((hasRead = true), Effect.never))
        )
        const body = isWhole ? "{}" : new ReadableStream()
        const handler = HttpApp.toWebHandlerRuntime(yield* time.provide(Effect.runtime()))(app)
        void handler(new Request("http://localhost/", { method: "POST", body, duplex: "half" }))
        yield* isWhole ? until(() => hasRead) : started
        yield* time.adjust("10 seconds")
        expect(yield* verdict).toBe(isWhole ? "transient" : "ignore")
      }
    })
  )
})

describe.each(Object.entries({ "a defect": Effect.orDie, "a cause": wrapped, "a 500": swallowed }))(
  "made into %s",
  (name, change) => {
    const query = (limit) => Effect.flatMap(Timeout.make(limit), (timeout) => timeout(Effect.never))
    const impatient = head("GET /", "x-request-timeout-ms: 800")

    it.scopedLive("the caller's short deadline says nothing, and the handler's own timeout counts", () =>
      Effect.gen(function* () {
        expect(yield* verdictOf(change(Deadline.reserve(query("1 hour"), 0.5)), impatient, stay)).toBe("ignore")
        expect(yield* verdictOf(change(query(100)), impatient, stay)).toMatch(/transient|failure/)
      })
    )

    if (name === "a 500") return
    it.scopedLive("a refusal in this process says nothing", () =>
      Effect.gen(function* () {
        const limit = yield* RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 hour" })
        expect(yield* verdictOf(change(limit.run(ok, { cost: 2 })), head("GET /"))).toBe("ignore")
      })
    )
  }
)

it.scopedLive("a hang counts, behind a caller's deadline or its leaving too", () =>
  Effect.gen(function* () {
    expect(yield* verdictOf(Effect.never, head("GET /"), stay)).toBe("transient")
    expect(yield* verdictOf(Effect.never, head("GET /"), leave)).toBe("transient")
    expect(yield* verdictOf(Effect.never, head("GET /", "x-request-timeout-ms: 5000"), stay)).toBe("transient")
  })
)

it.scopedLive("a WebSocket says nothing, whether its client drops it or the timeout ends it", () =>
  Effect.gen(function* () {
    const talk = Effect.flatMap(HttpServerRequest.upgrade, (socket) => socket.run(() => Effect.void))
    const reset = ({ socket, wait }) => Effect.map(wait("5 seconds"), () => socket.resetAndDestroy())
    const drop = ({ socket }) =>
      Effect.map(
        until(() => socket.received !== ""),
        () => socket.write("\xff\xff\xff")
      )
    for (const script of [stay, reset, drop])
      expect(yield* verdictOf(talk, head("GET /", ...WEBSOCKET), script)).toBe("ignore")
  })
)

it.scopedLive("a streamed body counts if it fails, and not if its reader leaves", () =>
  Effect.gen(function* () {
    const after = (rest) => HttpServerResponse.stream(Stream.concat(Stream.make(new Uint8Array(1)), rest))
    expect(yield* verdictOf(after(Stream.fail("broken")), head("GET /"))).toBe("failure")
    expect(yield* verdictOf(after(Stream.never), head("GET /"), leave)).toBe("success")
  })
)
