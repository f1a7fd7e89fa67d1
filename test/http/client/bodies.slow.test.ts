import { Cookies, HttpClient, HttpClientResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Chunk, Effect, Stream, TestClock, TestServices } from "effect"
import { Backoff, Breaker, ConcurrencyLimit, Policy, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import { gzipSync } from "node:zlib"
import { clients, eventually, inThree, peer, retry, spy, wrapped } from "../../support/peer.js"
import { liftDeadline } from "../../../src/kernel/context.js"

const LONG = Buffer.alloc(3_000_000, "0123456789")
const collect = (response) =>
  Effect.map(Stream.runCollect<Uint8Array, unknown, never>(response.stream), (chunks) =>
    Buffer.concat(Chunk.toReadonlyArray(chunks))
  )

setFlagsFromString("--expose-gc")
const collectGarbage = runInNewContext("gc")

describe.each(Object.entries(clients))("over %s", (_, layer) => {
  const test = (name: string, body: () => Generator<any, void, any>) =>
    it.scopedLive(name, () => Effect.provide(Effect.gen(body), layer) as Effect.Effect<void>)
  /** Real sockets, but time passes only when the test says so. */
  const onTestClock = (name: string, body: () => Generator<any, void, any>) =>
    it.scoped(name, () => Effect.provide(Effect.gen(body), layer) as Effect.Effect<void>)

  test('with releaseAt "body", only a cut by the server counts, and every ending frees the permit', function* () {
    const responses = []
    const server = yield* peer((response) => responses.push(response) && response.write("a"))
    const stages = [
      Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" }),
      ConcurrencyLimit.make({ limit: 1, queue: 0 })
    ]
    const policy = yield* Policy.make(stages)
    const wrap = HttpClientPolicy.wrap(policy, { releaseAt: "body" })
    const plain = yield* HttpClient.HttpClient
    const first = (request) => Stream.runDrain(Stream.take(HttpClientResponse.stream(request), 1))

    yield* first(wrap(plain).get(server.url))
    yield* Effect.scoped(HttpClient.withScope(wrap(plain)).get(server.url))
    yield* Effect.scoped(wrap(HttpClient.withScope(plain)).get(server.url))
    yield* eventually(() => server.seen.every(({ closed }) => closed))

    const response = yield* wrap(plain).get(server.url)
    expect((yield* Effect.flip(policy(Effect.void)))._tag).toBe("Overloaded")
    responses[3].destroy()
    yield* Effect.flip(response.text)
    expect((yield* Effect.flip(policy(Effect.void)))._tag).toBe("BreakerOpen")
  })

  onTestClock("policy.stream round the plain client drops a silent 200, and reads on past its timeout", function* () {
    const responses = []
    const server = yield* peer(
      (response, nth) => responses.push(response) && (nth === 1 ? response.flushHeaders() : response.write("a"))
    )
    const policy = yield* Policy.make([Retry.make({ times: 1, backoff: Backoff.fixed(0) }), Timeout.make("1 second")])
    const texts = []
    const body = Stream.decodeText(policy.stream(HttpClientResponse.stream(HttpClient.get(server.url))))
    const reading = yield* Effect.fork(Stream.runForEach(body, (text) => Effect.sync(() => texts.push(text))))
    yield* TestServices.provideLive(eventually(() => responses.length === 1))
    yield* TestClock.adjust("1 second")
    yield* TestServices.provideLive(eventually(() => texts.length === 1 && server.seen[0].closed))
    yield* TestClock.adjust("2 seconds")
    responses[1].end("b")
    yield* reading
    expect(texts).toEqual(["a", "b"])
  })

  test("a discarded response frees its socket before the wait, whether it is long or stalled", function* () {
    for (const start of [LONG, "x"]) {
      const server = yield* peer((response) => response.writeHead(503).write(start))
      const client = yield* wrapped([Retry.make({ times: 1, backoff: Backoff.fixed("1 hour") })])
      yield* Effect.forkScoped(client.get(server.url))
      yield* eventually(() => server.seen[0]?.closed === true)
    }
  })

  test("15 attempts share their connections, and leave no listener behind", function* () {
    const warnings: Array<Error> = []
    const warn = (warning: Error) => warning.name === "MaxListenersExceededWarning" && warnings.push(warning)
    process.on("warning", warn)
    const server = yield* peer((response) => response.writeHead(503).end("busy"))
    const client = HttpClient.withScope(yield* wrapped([Timeout.make("1 minute"), retry(14)]))
    const response = yield* client.get(server.url)
    expect(yield* response.text).toBe("busy")
    process.off("warning", warn)
    expect([server.seen.length, warnings]).toEqual([15, []])
    expect(server.connections()).toBeLessThan(8)
  })

  onTestClock(
    "headers and one byte arrive, then nothing: every way to read the body fails at the deadline",
    function* () {
      const server = yield* peer((response) => response.write("x"))
      const client = yield* wrapped([Timeout.make(1500)])
      const readers = [(r) => r.text, (r) => r.json, (r) => r.arrayBuffer, (r) => r.formData, collect]
      const responses = yield* Effect.forEach(readers, () => client.get(server.url))
      yield* TestClock.adjust(1500)
      for (const error of yield* Effect.forEach(readers, (reader, index) => Effect.flip(reader(responses[index])))) {
        expect(inThree(error)).toMatchObject({ _tag: "ResponseError", cause: { _tag: "TimedOut", limit: "overall" } })
      }
      yield* TestServices.provideLive(eventually(() => server.seen.every(({ closed }) => closed)))
    }
  )

  onTestClock("a short body that came in time can be read after the deadline, and more than once", function* () {
    const server = yield* peer((response) => response.end('{"a":1}'))
    const response = yield* (yield* wrapped([Timeout.make(1000)])).get(server.url)
    yield* TestServices.provideLive(eventually(() => !response.body.isOpen))
    yield* TestClock.adjust(1100)
    expect([yield* response.json, yield* response.text]).toEqual([{ a: 1 }, '{"a":1}'])
  })

  test("a long body arrives whole as a stream, and cannot then pass for an empty one", function* () {
    const server = yield* peer((response) => response.end(LONG))
    const response = yield* (yield* wrapped([retry()])).get(server.url)
    expect((yield* collect(response)).equals(LONG)).toBe(true)
    expect((yield* Effect.flip(response.text)).message).toContain("already been read")
  })

  test("a body that was cut before anyone read it is an error", function* () {
    for (const headers of [{}, { "content-length": 100 }]) {
      const server = yield* peer((response) => response.writeHead(200, headers).write("x", () => response.destroy()))
      const client = yield* wrapped([])
      for (const read of [collect, (response) => response.text]) {
        const response = yield* client.get(server.url)
        yield* eventually(() => !response.body.isOpen)
        expect(inThree(yield* Effect.flip(read(response)))).toMatchObject({ _tag: "ResponseError", reason: "Decode" })
      }
    }
  })

  test("bufferBody retries a cut in mid-body, however the body is framed", function* () {
    const framings = [{}, { "content-length": 100 }, { "content-length": 100, connection: "close" }]
    const server = yield* peer((response, nth) =>
      nth > 3 ? response.end("whole") : response.writeHead(200, framings[nth - 1]).write("x", () => response.destroy())
    )
    const response = yield* (yield* wrapped([retry(3)], { bufferBody: true })).get(server.url)
    expect(yield* response.text).toBe("whole")
  })

  test("bufferBody retries a body that stalls past the attempt's timeout", function* () {
    const server = yield* peer((response, nth) => (nth === 1 ? response.write("x") : response.end("whole")))
    const response = yield* (yield* wrapped([retry(9), Timeout.make(500)], { bufferBody: true })).get(server.url)
    expect(yield* response.text).toBe("whole")
    yield* eventually(() => server.seen[0].closed)
  })

  test("bufferBody takes a body of exactly its cap, and gives up at once on a longer one", function* () {
    const verdicts = []
    const server = yield* peer((response, nth) => (nth === 1 ? response.end(LONG) : response.write(LONG + "!")))
    const client = yield* wrapped([retry(), spy(verdicts)], { bufferBody: { maxBytes: LONG.length } })
    expect((yield* (yield* client.get(server.url)).arrayBuffer).byteLength).toBe(LONG.length)
    expect((yield* Effect.flip(client.get(server.url))).message).toContain("larger than the limit")
    expect(verdicts).toEqual(["success", "failure"])
    yield* eventually(() => server.seen[1].closed)
  })

  test("empty and compressed bodies are not taken for cut ones, and cookies pass", function* () {
    const zipped = gzipSync("a")
    const server = yield* peer((response, _, { url }) =>
      url === "/zipped"
        ? response.writeHead(200, { "content-encoding": "gzip", "content-length": zipped.length }).end(zipped)
        : response.writeHead(Number(url.slice(1)), { "content-length": 9, "set-cookie": ["a=1", "b=2"] }).end()
    )
    const client = yield* wrapped([], { bufferBody: true })
    const response = yield* client.head(`${server.url}/200`)
    expect([yield* response.text, Object.keys(Cookies.toRecord(response.cookies))]).toEqual(["", ["a", "b"]])
    expect((yield* (yield* client.get(`${server.url}/zipped`)).text).length).toBeGreaterThan(0)
  })

  test("a body that an inner wrapper has read is still there", function* () {
    const server = yield* peer((response) => response.end("logged"))
    const logging = HttpClient.tap(yield* HttpClient.HttpClient, (response) =>
      Effect.tap(response.text, Effect.sleep(5))
    )
    const response = yield* logging.pipe(HttpClientPolicy.wrap(yield* retry())).get(server.url)
    expect(yield* response.text).toBe("logged")
  })

  test("a response of another make is read through its stream, and freed through it", function* () {
    const server = yield* peer((response, nth) => (nth === 1 ? response.writeHead(503).write("x") : response.end(LONG)))
    const foreign = HttpClient.transformResponse(
      yield* HttpClient.HttpClient,
      Effect.map((response) =>
        Object.create(response, {
          stream: { value: response.stream },
          status: { value: response.status },
          headers: { value: response.headers },
          request: { value: response.request },
          remoteAddress: { value: response.remoteAddress }
        })
      )
    )
    const response = yield* foreign.pipe(HttpClientPolicy.wrap(yield* retry())).get(server.url)
    expect((yield* collect(response)).equals(LONG)).toBe(true)
    yield* eventually(() => server.seen[0].closed)
  })

  test("a cut that comes before the policy has the response is an error too", function* () {
    const server = yield* peer((response) => response.write("x", () => response.destroy()))
    const slow = HttpClient.tap(yield* HttpClient.HttpClient, () => Effect.sleep(100))
    const response = yield* slow.pipe(HttpClientPolicy.wrap(yield* retry())).get(server.url)
    expect(inThree(yield* Effect.flip(collect(response))).reason).toBe("Decode")
  })

  test("the socket is freed when the reader leaves, the scope closes or the response is forgotten", function* () {
    const server = yield* peer((response) => response.write("x"))
    const client = yield* wrapped([retry()])
    const read = yield* client.get(server.url)
    yield* Stream.runHead(read.stream)
    const scoped = yield* Effect.scoped(HttpClient.withScope(client).get(server.url))
    yield* eventually(() => server.seen[0].closed && server.seen[1].closed)
    expect([read.status, scoped.status]).toEqual([200, 200])
    yield* Effect.promise(() => Effect.runPromise(Effect.asVoid(client.get(server.url))))
    yield* eventually(() => (collectGarbage(), server.seen[2].closed))
  })
})

it.effect("a body is not cut at a deadline that its server has lifted", () =>
  Effect.gen(function* () {
    const source = new TransformStream()
    const stub = HttpClient.make((request) =>
      Effect.succeed(HttpClientResponse.fromWeb(request, new Response(source.readable)))
    )
    const beginsToStream = Policy.stage({
      name: "server",
      run: (next, call) => Effect.tap(next(call), () => liftDeadline(call))
    })
    const server = yield* Policy.make([Timeout.make(100), Effect.succeed(beginsToStream)])
    const response = yield* server(HttpClientPolicy.wrap(stub, yield* retry()).get("http://service.invalid"))
    yield* TestClock.adjust("1 minute")
    void new Response("late").body.pipeTo(source.writable).catch(() => {})
    expect(yield* response.text).toBe("late")
  })
)
