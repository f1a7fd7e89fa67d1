import { HttpBody, HttpClient, HttpIncomingMessage, UrlParams } from "@effect/platform"
import { describe, expect, it, vi } from "@effect/vitest"
import { Duration, Effect, Fiber, Metric, Option, Schedule, Stream, TestClock } from "effect"
import { Policy } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { PhaseTimeouts } from "effect-resilience/node"
import * as Diagnostics from "node:diagnostics_channel"
import { once } from "node:events"
import * as Http from "node:http"
import * as Net from "node:net"
import { Readable } from "node:stream"
import { Worker } from "node:worker_threads"
import { prepareChange } from "../../src/kernel/reconfigure.js"
import { eventually, inThree, listen, peer, retry, spy } from "../support/peer.js"
import { defectOf } from "../support/timeline.js"

/** More than the kernel buffers on loopback, so that a peer that stops reading blocks the writer. */
const HUGE = HttpBody.uint8Array(new Uint8Array(48 * 1024 * 1024))
const bytes = (text: string) => new TextEncoder().encode(text)

const block = (millis: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, millis)

const expectTimeout = (error, tag: string, limit: string) => {
  expect(inThree(error)).toMatchObject({ _tag: tag, cause: { _tag: "TimedOut", limit } })
  expect(inThree(error).description).toContain(`${limit} timeout`)
}

/** A peer that speaks no HTTP unless `accept` does. */
const raw = (accept: (socket: Net.Socket) => unknown) => listen(Net.createServer(accept))

/** A port whose queue of connections is full and whose owner never accepts one, so that a connect hangs. */
const unreachable = Effect.gen(function* () {
  const code = `const server = require("node:net").createServer().listen({ port: 0, host: "127.0.0.1", backlog: 1 }, () => {
    const { parentPort, workerData } = require("node:worker_threads")
    parentPort.postMessage(server.address().port)
    Atomics.wait(workerData, 0, 0, 60000)
  })`
  const worker = new Worker(code, { eval: true, workerData: new Int32Array(new SharedArrayBuffer(4)) })
  yield* Effect.addFinalizer(() => Effect.promise(() => worker.terminate()))
  const [port] = yield* Effect.promise(() => once(worker, "message"))
  const fillers = [1, 2].map(() => Net.connect(port, "127.0.0.1").on("error", () => {}))
  yield* Effect.addFinalizer(() => Effect.sync(() => fillers.forEach((filler) => filler.destroy())))
  yield* Effect.promise(() => Promise.all(fillers.map((filler) => once(filler, "connect"))))
  return `http://127.0.0.1:${port}`
})

const test = (name: string, body: () => Generator<any, void, any>) =>
  it.scopedLive(name, () => Effect.gen(body) as Effect.Effect<void>)

describe("a peer that stalls", () => {
  test("in accepting runs out the connect limit, and even a POST is then tried again", function* () {
    const verdicts = []
    const client = yield* PhaseTimeouts.make({ connect: 100, write: 10, read: 10 })
    const wrapped = HttpClientPolicy.wrap(client, yield* Policy.make([retry(1), spy(verdicts)]))
    expectTimeout(yield* Effect.flip(wrapped.post(yield* unreachable)), "RequestError", "connect")
    expect(verdicts).toEqual(["transient", "transient"])
  })

  test("in the name look-up runs out the connect limit", function* () {
    const client = yield* PhaseTimeouts.make({ connect: 50, agent: { lookup: () => {} } })
    expectTimeout(yield* Effect.flip(client.get("http://service.invalid")), "RequestError", "connect")
  })

  test("in the TLS handshake runs out the connect limit, and the socket is closed", function* () {
    const server = yield* raw((socket) => socket.resume())
    const client = yield* PhaseTimeouts.make({ connect: 200, write: 10, read: 10 })
    expectTimeout(yield* Effect.flip(client.get(`https://127.0.0.1:${server.port}`)), "RequestError", "connect")
    yield* eventually(() => server.connections() === 1 && server.sockets.size === 0)
  })

  test("in taking the request runs out the write limit, and the socket is closed", function* () {
    const client = yield* PhaseTimeouts.make({ write: 200, read: 10 })
    for (const body of [HUGE, HttpBody.stream(Stream.repeatValue(new Uint8Array(100_000)))]) {
      const server = yield* raw((socket) => socket.pause())
      expectTimeout(yield* Effect.flip(client.post(server.url, { body })), "RequestError", "write")
      for (const socket of server.sockets) socket.resume()
      yield* eventually(() => server.sockets.size === 0)
    }
  })

  test("before its first byte runs out the read limit, and the socket is closed", function* () {
    const server = yield* raw((socket) => socket.resume())
    const error = yield* Effect.flip((yield* PhaseTimeouts.make({ read: 200 })).get(server.url))
    expectTimeout(error, "RequestError", "read")
    expect(error.cause.duration).toEqual(Duration.millis(200))
    yield* eventually(() => server.connections() === 1 && server.sockets.size === 0)
  })

  test("in mid-body runs out the read limit, even while nobody reads", function* () {
    const server = yield* peer((response) => response.write("x"))
    const response = yield* (yield* PhaseTimeouts.make({ read: 1000 })).get(server.url)
    yield* eventually(() => server.sockets.size === 0)
    expectTimeout(yield* Effect.flip(response.text), "ResponseError", "read")
  })

  test("by dripping its body for ever runs out the overall limit", function* () {
    const server = yield* peer((response) => {
      const drip = setInterval(() => response.write("x"), 10)
      response.on("close", () => clearInterval(drip))
    })
    const response = yield* (yield* PhaseTimeouts.make({ read: 700, overall: 1500 })).get(server.url)
    expectTimeout(yield* Effect.flip(Stream.runDrain(response.stream)), "ResponseError", "overall")
    yield* eventually(() => server.sockets.size === 0)
  })
})

describe("time that is not the peer's", () => {
  test("a slow source of the request's body does not run out the write or read limit", function* () {
    const server = yield* peer((response, _, { body }) => response.end(body))
    const slow = Stream.schedule(Stream.make(bytes("a"), bytes("b")), Schedule.spaced(600))
    const client = yield* PhaseTimeouts.make({ write: 400, read: 400 })
    expect(yield* (yield* client.post(server.url, { body: HttpBody.stream(slow) })).text).toBe("ab")
  })

  test("a slow reader does not run out the read limit", function* () {
    const server = yield* peer((response) => response.end(HUGE.body))
    const response = yield* (yield* PhaseTimeouts.make({ read: 700 })).get(server.url)
    yield* Effect.sleep(1000)
    expect(server.seen[0].closed).toBe(false)
    expect(yield* Stream.runFold(response.stream, 0, (sum, chunk: Uint8Array) => sum + chunk.length)).toBe(
      HUGE.body.length
    )
  })

  test("a wait for a pooled connection does not run out the connect limit", function* () {
    const server = yield* peer((response) => setTimeout(() => response.end(), 500))
    const client = yield* PhaseTimeouts.make({ connect: 300, agent: { maxSockets: 1 } })
    yield* Effect.all([client.get(server.url), client.get(server.url)], { concurrency: 2 })
    expect(server.connections()).toBe(1)
  })

  test("a pause of our own process runs out no limit, though the peer could do nothing in it", function* () {
    const server = yield* peer((response) => {
      block(2000)
      setTimeout(() => response.end("in time"), 50)
    })
    const client = yield* PhaseTimeouts.make({ read: 1500, overall: 1500 })
    expect(yield* (yield* client.get(server.url)).text).toBe("in time")
  })

  test("a stall of our own event loop does not run out the read limit", function* () {
    const server = yield* peer((response) => {
      response.end("in time")
      block(600)
    })
    expect(yield* (yield* (yield* PhaseTimeouts.make({ read: 400 })).get(server.url)).text).toBe("in time")
  })
})

describe("bodies", () => {
  test("every kind of request body arrives", function* () {
    const server = yield* peer((response, _, { body, headers }) =>
      response.writeHead(200, { "content-type": headers["content-type"] ?? "none" }).end(body)
    )
    const client = yield* PhaseTimeouts.make()
    const raws = ["a=é", bytes("a=é"), bytes("a=é").buffer, new Blob(["a=é"]), new Response("a=é").body]
    for (const body of [
      HttpBody.text("a=é"),
      HttpBody.stream(Stream.make(bytes("a="), bytes(""), bytes("é"))),
      HttpBody.stream(Stream.make(bytes("a=é")), "text/plain", 4),
      ...[...raws, Readable.from([bytes("a="), bytes("é")]), new URLSearchParams({ a: "é" })].map((each) =>
        HttpBody.raw(each)
      )
    ]) {
      expect(yield* (yield* client.del(server.url, { body })).urlParamsBody).toEqual(UrlParams.fromInput({ a: "é" }))
    }
    expect(yield* (yield* client.post(server.url)).json).toBe(null)
    const body = HttpBody.formDataRecord({ name: "ada", file: new File(["text"], "a.txt") })
    const form = yield* (yield* client.post(server.url, { body })).formData
    expect([form.get("name"), form.get("file").name]).toEqual(["ada", "a.txt"])
    expect(server.connections()).toBe(1)
  })

  test("a stream that fails, or is not as long as it says, is never passed off as a whole request", function* () {
    const server = yield* peer((response) => response.end())
    const client = yield* PhaseTimeouts.make()
    const start = Stream.make(bytes("abc"))
    for (const body of [
      HttpBody.stream(Stream.concat(start, Stream.fail("broken"))),
      HttpBody.stream(start, "text/plain", 2),
      HttpBody.stream(start, "text/plain", 4)
    ]) {
      expect(inThree(yield* Effect.flip(client.post(server.url, { body })))).toMatchObject({ reason: "Encode" })
    }
    yield* eventually(() => server.sockets.size === 0)
    expect(server.seen).toEqual([])
  })

  test("a truncated body is an error, however late it is read", function* () {
    const client = yield* PhaseTimeouts.make()
    for (const rest of ["content-length: 9\r\n\r\nx", "transfer-encoding: chunked\r\n\r\n1\r\nx\r\n"]) {
      const server = yield* raw((socket) => socket.once("data", () => socket.end(`HTTP/1.1 200 OK\r\n${rest}`)))
      for (const read of [(response) => response.text, (response) => Stream.runDrain(response.stream)]) {
        const response = yield* client.get(server.url)
        yield* eventually(() => server.sockets.size === 0)
        expect(inThree(yield* Effect.flip(read(response)))).toMatchObject({
          reason: "Decode",
          cause: { code: "ECONNRESET" }
        })
      }
    }
  })

  test("a body that ends with its connection is whole, also when it is long and read late", function* () {
    const body = "x".repeat(150_000)
    for (const header of ["connection: close", `connection: close\r\ncontent-length: ${body.length}`]) {
      const server = yield* raw((socket) =>
        socket.once("data", () => socket.end(`HTTP/1.1 200 OK\r\n${header}\r\n\r\n${body}`))
      )
      const response = yield* (yield* PhaseTimeouts.make()).get(server.url)
      yield* Effect.sleep(100)
      expect((yield* response.text).length).toBe(body.length)
    }
  })

  test("a 503 during a blocked upload is delivered, and the upload stops", function* () {
    const answer = "HTTP/1.1 503 Busy\r\ncontent-length: 4\r\n\r\nbusy"
    const server = yield* raw((socket) => socket.once("data", () => socket.pause().write(answer)))
    const response = yield* (yield* PhaseTimeouts.make()).post(server.url, { body: HUGE })
    expect([response.status, yield* response.text]).toEqual([503, "busy"])
    for (const socket of server.sockets) socket.resume()
    yield* eventually(() => server.sockets.size === 0)
  })

  test("a server can stream its answer while the upload goes on", function* () {
    const server = yield* listen(Http.createServer((request, response) => request.pipe(response)))
    const response = yield* (yield* PhaseTimeouts.make()).post(server.url, { body: HUGE })
    expect((yield* response.arrayBuffer).byteLength).toBe(HUGE.body.length)
  })

  test("the platform's MaxBodySize holds", function* () {
    const server = yield* peer((response) => response.write("too long"))
    const response = yield* (yield* PhaseTimeouts.make()).get(server.url)
    const error = yield* Effect.flip(HttpIncomingMessage.withMaxBodySize(response.text, Option.some(3)))
    expect(error.message).toContain("limit of 3 bytes")
  })
})

describe("connections", () => {
  test("one serves many requests, gathers no listeners, and closes with the layer", function* () {
    const counts = new Set<string>()
    const server = yield* peer((response) => response.end("ok"))
    let socket: Net.Socket
    const channel = Diagnostics.channel("net.client.socket")
    const note = (message) => (socket = message.socket)
    channel.subscribe(note)
    const request = Effect.gen(function* () {
      yield* (yield* HttpClient.get(server.url)).text
      yield* Effect.sleep(1)
      counts.add(String(socket.eventNames().map((name) => socket.listenerCount(name))))
    })
    yield* Effect.provide(Effect.repeatN(request, 14), PhaseTimeouts.layer({ overall: "1 minute" }))
    channel.unsubscribe(note)
    expect([server.connections(), counts.size]).toEqual([1, 1])
    yield* eventually(() => server.sockets.size === 0)
  })

  test("one that has been idle for too long is not used, though its timer has not fired", function* () {
    const server = yield* peer((response) => response.end())
    const client = yield* PhaseTimeouts.make()
    const request = Effect.flatMap(client.post(server.url), (response) => response.text)
    yield* Effect.repeatN(request, 1)
    expect(server.connections()).toBe(1)
    yield* Effect.sleep(1)
    const afterSuspension = vi.spyOn(Date, "now").mockReturnValue(Date.now() + 31_000)
    yield* Effect.ensuring(
      request,
      Effect.sync(() => afterSuspension.mockRestore())
    )
    expect(server.connections()).toBe(2)
  })

  test("one that met a 421 is not used for the retry", function* () {
    const server = yield* peer((response) => response.writeHead(421).end())
    yield* HttpClientPolicy.wrap(yield* PhaseTimeouts.make(), yield* retry()).get(server.url)
    expect(server.connections()).toBe(3)
  })

  test("an interrupted request closes its socket and stops its body's stream", function* () {
    let isStopped = false
    const server = yield* raw((socket) => socket.resume())
    const endless = Stream.ensuring(
      Stream.concat(Stream.make(bytes("a")), Stream.never),
      Effect.sync(() => (isStopped = true))
    )
    const fiber = yield* Effect.fork((yield* PhaseTimeouts.make()).post(server.url, { body: HttpBody.stream(endless) }))
    yield* eventually(() => [...server.sockets].some((socket) => socket.bytesRead > 0))
    yield* Fiber.interrupt(fiber)
    yield* eventually(() => isStopped && server.sockets.size === 0)
  })

  test("what Node refuses, and a peer that speaks no HTTP, are typed errors", function* () {
    const server = yield* raw((socket) => socket.end("hello\r\n"))
    const client = yield* PhaseTimeouts.make()
    const requests = [
      client.get("ftp://127.0.0.1"),
      client.get(server.url, { headers: { a: "\n" } }),
      client.get(server.url)
    ]
    const errors = yield* Effect.forEach(requests, (request) => Effect.flip(request))
    expect(errors.map((error) => inThree(error).reason)).toEqual(["InvalidUrl", "Encode", "Transport"])
  })
})

describe("operating it", () => {
  it.scoped("limits run on Effect's clock, change live, and are counted by phase", () =>
    Effect.gen(function* () {
      const client = yield* PhaseTimeouts.make({ name: "live", connect: "1 hour", agent: { lookup: () => {} } })
      expect(() => prepareChange(client, { connect: 5, read: -1 })).toThrow("read must be")
      prepareChange(client, { overall: "1 second" })!()
      const fiber = yield* Effect.fork(Effect.flip(client.get("http://service.invalid")))
      yield* TestClock.adjust("1 second")
      expectTimeout(yield* Fiber.join(fiber), "RequestError", "overall")
      const series = (yield* Metric.snapshot).filter(({ metricKey }) =>
        metricKey.tags.some(({ value }) => value === "live")
      )
      const counts = series
        .filter(({ metricKey }) => metricKey.name === "resilience_timeouts_total")
        .map(({ metricKey, metricState }) => [
          metricKey.tags.find(({ key }) => key === "limit")?.value,
          metricState.count
        ])
      expect(Object.fromEntries(counts)).toEqual({ connect: 0, write: 0, read: 0, overall: 1 })
    })
  )

  test("a bad limit is named", function* () {
    expect(String(yield* defectOf(PhaseTimeouts.make({ connect: 0 })))).toContain("PhaseTimeouts.make: connect must be")
  })
})
