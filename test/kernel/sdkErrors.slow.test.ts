/** The errors that real clients throw, against servers on loopback. */
import { DynamoDBClient, PutItemCommand } from "@aws-sdk/client-dynamodb"
import { FetchHttpClient, HttpClient } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Random, TestClock } from "effect"
import { Auto, Breaker, Policy } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { PromisePolicy } from "effect-resilience/promise"
import { Redis } from "ioredis"
import ky from "ky"
import mysql from "mysql2/promise"
import nodeFetch from "node-fetch"
import { AsyncResource } from "node:async_hooks"
import { channel } from "node:diagnostics_channel"
import { createReadStream } from "node:fs"
import * as Http from "node:http"
import * as Http2 from "node:http2"
import * as Net from "node:net"
import OpenAI from "openai"
import pg from "pg"
import Stripe from "stripe"
import { Pool } from "undici"
import { closedUrl, listen, peer, retry } from "../support/peer.js"
import { hasPostgres, postgres } from "../support/postgres.js"
import { readingOf } from "../support/reading.js"
import { hasRedis, scopedRedis } from "../support/redis.js"

/** How the error of some work is read, behind `Effect.tryPromise`'s wrapper. */
const read = (work) => Effect.map(Effect.flip(Effect.tryPromise(() => work())), readingOf)

const json =
  (status, body = {}, headers = {}) =>
  (response) =>
    response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body))
const reset = (response) => response.destroy()
const hang = () => {}

const pay = (maxNetworkRetries) => (url, timeout) => {
  const options = { host: "127.0.0.1", port: new URL(url).port, protocol: "http", maxNetworkRetries, timeout }
  return new Stripe("sk_test_mock", options).paymentIntents.create({ amount: 100, currency: "usd" })
}

const put = (maxAttempts) => (endpoint, requestTimeout) => {
  const credentials = { accessKeyId: "mock", secretAccessKey: "mock" }
  const requestHandler = { requestTimeout, throwOnRequestTimeout: true }
  const options = { endpoint, region: "mock", defaultsMode: "standard", credentials, maxAttempts, requestHandler }
  const client = new DynamoDBClient(options)
  return client.send(new PutItemCommand({ TableName: "orders", Item: {} })).finally(() => client.destroy())
}

/** A test for each case: a server gives the answers in turn and then repeats the last. With none, nothing listens. */
const cases = (send, rows) => {
  for (const [name, expected, ...answers] of rows) {
    it.scopedLive(`${name}: ${expected}`, () =>
      Effect.gen(function* () {
        const server = yield* peer((response, nth) => answers[Math.min(nth, answers.length) - 1](response))
        const url = answers.length === 0 ? yield* closedUrl : server.url
        expect(yield* read(() => send(url, answers.includes(hang) ? 100 : 20_000))).toBe(expected)
      })
    )
  }
}

// It comes first, because `Auto` subscribes for the life of the process.
it.scopedLive("an HTTP client leaves no listener on undici's channel after a POST", () =>
  Effect.gen(function* () {
    const listening = []
    const isListening = () => listening.push(channel("undici:request:headers").hasSubscribers)
    const server = yield* peer((response) => response.end(String(isListening())))
    yield* HttpClientPolicy.wrap(yield* HttpClient.HttpClient, yield* retry()).post(server.url)
    isListening()
    expect(listening).toEqual([true, false])
  }).pipe(Effect.provide(FetchHttpClient.layer))
)

describe("stripe", () => {
  const failed = (status, code, shouldRetry) =>
    json(
      status,
      { error: { code, message: "no" } },
      shouldRetry === undefined ? {} : { "stripe-should-retry": shouldRetry }
    )
  cases(pay(0), [
    ["a refused connection", "transient, proof"],
    ["a reset", "transient", reset],
    ["a timeout", "transient", hang],
    ["a declined card", "success", failed(402, "card_declined")],
    ["a 500 that forbids a retry", "transient, never", failed(500, undefined, "false")],
    ["a lock timeout", "transient, proof", failed(429, "lock_timeout", "true")],
    ["a rate limit sent as a 400", "transient", failed(400, "rate_limit")],
    ["its own retry of a reset finds the key in use", "transient", reset, failed(409, "idempotency_key_in_use", "true")]
  ])
  cases(pay(1), [["a refused connection after its own retry", "transient"]])
})

describe("openai", () => {
  const client = (baseURL, options) => new OpenAI({ apiKey: "mock", baseURL, maxRetries: 0, ...options })
  const ask = (url, timeout) => client(url, { timeout }).responses.create({ model: "mock", input: "hello" })
  cases(ask, [
    ["a refused connection", "transient, proof"],
    ["a reset", "transient", reset],
    ["a timeout", "transient", hang],
    ["a 404", "success", json(404)],
    ["a 429 with a wait", "transient, proof, 2000 ms", json(429, {}, { "retry-after": "2" })],
    ["a 429 without one", "transient", json(429)],
    ["a 503 with a wait", "transient, 250 ms", json(503, {}, { "retry-after-ms": "250" })],
    ["no credit", "failure, never", json(429, { error: { code: "insufficient_quota" } }, { "retry-after": "1" })]
  ])
  cases((url) => client(url).models.list({ signal: AbortSignal.abort() }), [["the caller's abort", "ignore"]])

  it.scopedLive("a refusal of ours that it wrapped says nothing of the dependency", () =>
    Effect.gen(function* () {
      const server = yield* peer(json(500))
      const policy = PromisePolicy.make(Policy.make([Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })]))
      const list = () => client(server.url, { fetch: policy.fetch }).models.list()
      expect(yield* read(list)).toBe("transient")
      expect(yield* read(list)).toMatch(/^ignore, \d+(\.\d+)? ms$/)
      expect(server.seen).toHaveLength(1)
    })
  )
})

describe("an AWS client", () => {
  const failed = (status, type, headers) =>
    json(status, { __type: `com.amazonaws.dynamodb.v20120810#${type}` }, headers)
  const tooMany = failed(429, "Busy", { "retry-after": "0" })
  cases(put(1), [
    ["a refused connection", "transient, proof"],
    ["a timeout", "transient", hang],
    ["throttling", "transient", failed(400, "ProvisionedThroughputExceededException")],
    ["a failed condition", "success", failed(400, "ConditionalCheckFailedException")],
    ["a 500", "transient", failed(500, "InternalServerError")],
    ["a 429 with a wait", "transient, proof", tooMany]
  ])
  cases(put(2), [["the same after its own retry of a reset", "transient", reset, tooMany]])
})

describe.each([
  ["fetch", (url, millis) => fetch(url, { method: "POST", signal: AbortSignal.timeout(millis) })],
  ["ky", (url, timeout) => ky.post(url, { timeout })]
])("%s", (_, send) =>
  cases(send, [
    ["a refused connection", "transient, proof"],
    ["a reset", "transient", reset],
    ["a timeout", "transient", hang]
  ])
)

describe("ky's errors for a status", () =>
  cases(
    (url) => ky.post(url),
    [
      ["a 403", "success", json(403)],
      [
        "GitHub's 403 for a rate limit",
        "transient, proof, 30000 ms",
        json(403, {}, { "x-ratelimit-remaining": "0", "x-ratelimit-reset": "30" })
      ]
    ]
  ))

describe("node-fetch", () =>
  cases(
    (url) => nodeFetch(url),
    [
      ["a refused connection", "transient, proof"],
      ["a reset", "transient", reset]
    ]
  ))

it.scopedLive("a connection that is refused after a redirect proves nothing, where the error has the first URL", () =>
  Effect.gen(function* () {
    const location = yield* closedUrl
    const server = yield* peer(json(303, {}, { location }))
    const post = (url) => Effect.map(Effect.flip(HttpClient.post(url)), readingOf)
    expect([yield* post(location), yield* post(server.url)]).toEqual(["transient, proof", "transient"])
  }).pipe(Effect.provide(FetchHttpClient.layer))
)

describe.each([
  ["fetch", false, (url) => fetch(url, { method: "POST" })],
  ["node-fetch", false, (url) => nodeFetch(url, { method: "POST" })],
  ["ky", true, (url) => ky.put(url, { retry: { limit: 1, backoffLimit: 1 } })],
  ["openai", true, (baseURL) => new OpenAI({ apiKey: "mock", baseURL, maxRetries: 1 }).responses.create({})],
  ["stripe, which resends after a reset even with retries off", true, (url) => pay(0)(url, 20_000)],
  ["stripe", true, (url) => pay(1)(url, 20_000)],
  ["an AWS client", true, (url) => put(2)(url, 20_000)]
])("Auto around an unmarked write with %s", (_, retries, send) => {
  /** The attempts through Effect and through a promise. Each gets a server that gives the answers in turn. */
  const attemptsOf = (...answers) =>
    Effect.forEach(entries, (run) =>
      Effect.gen(function* () {
        const server = yield* peer((response, nth) => answers[Math.min(nth, answers.length) - 1](response))
        const url = answers.length === 0 ? yield* closedUrl : server.url
        let attempts = 0
        yield* Effect.ignore(run(async () => ++attempts > 1 || send(url)))
        return attempts
      })
    )
  const auto = Auto.make({ timeout: "8 seconds" })
  const entries = [
    (work) => Effect.flatMap(Policy.make([auto]), (policy) => policy.run(Effect.tryPromise(() => work()))),
    (work) => Effect.tryPromise(() => PromisePolicy.make(auto).execute(work))
  ]
  const stopping = (answer) => (response) => {
    response.socket.server.close()
    answer(response)
  }
  const tooMany = json(429, { error: {} }, { "retry-after": "0" })

  it.scopedLive("repeats it if every connection was refused", () =>
    Effect.map(attemptsOf(), (attempts) => expect(attempts).toEqual([2, 2]))
  )

  if (retries) {
    it.scopedLive("does not if the client's own retry of a reset was refused, or got a 429", () =>
      Effect.gen(function* () {
        expect(yield* attemptsOf(stopping(reset))).toEqual([1, 1])
        expect(yield* attemptsOf(reset, tooMany)).toEqual([1, 1])
      })
    )
  } else {
    it.scopedLive("does not if a redirect led to a refused connection", () =>
      Effect.gen(function* () {
        const toReceipt = json(303, {}, { location: "/receipt", connection: "close" })
        expect(yield* attemptsOf(json(303, {}, { location: `${yield* closedUrl}/receipt` }))).toEqual([1, 1])
        expect(yield* attemptsOf(stopping(toReceipt))).toEqual([1, 1])
      })
    )
  }
})

it.scopedLive("Auto repeats a write that got a 429 while other calls to that server fail", () =>
  Effect.gen(function* () {
    const tooMany = json(429, { error: {} }, { "retry-after": "0" })
    const server = yield* peer((response, nth) => [json(500), tooMany, reset][nth - 1](response))
    const policy = PromisePolicy.make(Auto.make({ timeout: "1 minute" }))
    let attempts = 0
    // Bound here, so that its request is no part of the attempt that waits for it.
    const other = AsyncResource.bind(() => fetch(server.url, { method: "POST" }).catch(() => {}))
    yield* Effect.promise(other)
    yield* Effect.promise(() => policy.execute(async () => ++attempts > 1 || pay(0)(server.url, 20_000).finally(other)))
    expect([attempts, server.seen.length]).toEqual([2, 3])
  })
)

describe.each(["a 429", "a refused connection"])("after %s, Auto", (fault) => {
  const withFetch = (url, body) => fetch(url, { method: "PUT", body, duplex: "half" })
  const withHttp = (write, headers) => (url, body) =>
    new Promise((resolve, reject) =>
      write(
        Http.request(url, { method: "PUT", headers }, (response) => resolve(response.resume())).on("error", reject),
        body
      )
    )
  const pipe = (request, body) => body.pipe(request)
  const copy = async (request, body) => {
    for await (const chunk of body) request.write(chunk)
    request.end()
  }
  const file = () => createReadStream(import.meta.filename, { end: 99 })

  it.scopedLive.each([
    ["repeats a text that is fetched", withFetch, () => "text", 2],
    ["repeats a text that is written", withHttp((request, body) => request.end(body)), () => "text", 2],
    ["does not repeat a stream that is fetched", withFetch, file, 1],
    ["does not repeat a stream that is piped", withHttp(pipe), file, 1],
    ["does not repeat a stream of known length that is piped", withHttp(pipe, { "content-length": 100 }), file, 1],
    ["does not repeat a stream that is written piece by piece", withHttp(copy), file, 1]
  ])("%s", ([, send, open, expected]) =>
    Effect.gen(function* () {
      const url = fault === "a 429" ? (yield* peer(json(429, {}, { "retry-after": "0" }))).url : yield* closedUrl
      const body = open()
      let attempts = 0
      const upload = async () => ++attempts > 1 || Promise.reject({ response: await send(url, body) })
      yield* Effect.ignore(Effect.tryPromise(() => PromisePolicy.make(Auto.make({ timeout: 8000 })).execute(upload)))
      expect(attempts).toBe(expected)
    })
  )
})

it.scopedLive("of HTTP/2's resets, only REFUSED_STREAM is proof", () =>
  Effect.gen(function* () {
    const server = Http2.createServer().on("stream", (stream, headers) =>
      stream.on("error", () => {}).close(Number(headers.code))
    )
    const session = Http2.connect((yield* listen(server)).url).on("error", () => {})
    const closedWith = (code) => read(() => new Promise((_, reject) => session.request({ code }).on("error", reject)))
    expect(yield* closedWith(Http2.constants.NGHTTP2_REFUSED_STREAM)).toBe("transient, proof")
    expect(yield* closedWith(Http2.constants.NGHTTP2_INTERNAL_ERROR)).toBe("transient")
  })
)

it.scopedLive("mysql2's lost connection is transient, and no proof", () =>
  Effect.gen(function* () {
    const { port } = yield* listen(Net.createServer((socket) => socket.end()))
    expect(yield* read(() => mysql.createConnection({ host: "127.0.0.1", port }))).toBe("transient")
  })
)

it.scopedLive.skipIf(!hasRedis)("ioredis", () =>
  Effect.gen(function* () {
    const server = yield* scopedRedis()
    const connect = (options) =>
      Effect.acquireRelease(
        Effect.sync(() => new Redis(server.url, options).on("error", () => {})),
        (client) => Effect.sync(() => client.disconnect())
      )
    const redis = yield* connect({ retryStrategy: () => null })
    expect(yield* read(() => redis.set("a", "1").then(() => redis.lpop("a")))).toBe("success")
    expect(yield* read(() => redis.call("NONSENSE"))).toBe("failure")
    const impatient = yield* connect({ commandTimeout: 200 })
    expect(yield* read(() => impatient.blpop("empty", 0))).toBe("transient")
    const offline = yield* connect({ enableOfflineQueue: false, lazyConnect: true })
    expect(yield* read(() => offline.incr("a"))).toBe("transient, proof")
    const { port } = new URL(yield* closedUrl)
    expect(yield* read(() => redis.replicaof("127.0.0.1", port).then(() => redis.incr("a")))).toBe("transient")
    expect(yield* read(() => redis.shutdown("NOSAVE"))).toBe("transient")
  })
)

/** Runs promise code through a policy, with a seed, on a test clock that moves only between attempts. */
const runOnTestClock = (policy, work) =>
  Effect.gen(function* () {
    const attempts = []
    let exit
    const call = policy.run(Effect.async((resume) => void attempts.push(resume)))
    yield* Effect.fork(Effect.map(Effect.exit(Effect.withRandom(call, Random.make(1))), (ended) => (exit = ended)))
    while (exit === undefined) {
      for (const resume of attempts.splice(0)) resume(yield* Effect.exit(Effect.tryPromise(work)))
      yield* TestClock.adjust(100)
    }
    return yield* exit
  })

it.scoped.skipIf(!hasPostgres())("pg", () =>
  Effect.gen(function* () {
    const server = { ...(yield* postgres), user: "test" }
    const connect = (options) => new pg.Client({ ...server, ...options }).on("error", () => {}).connect()
    const [first, second] = yield* Effect.promise(() => Promise.all([connect(), connect()]))
    const run = (client, text) => Effect.promise(() => client.query(text))
    const fail = (client, text) => read(() => client.query(text))
    yield* run(first, "CREATE TABLE stock (id int PRIMARY KEY, count int); INSERT INTO stock VALUES (1, 100)")
    yield* run(first, "CREATE ROLE limited LOGIN CONNECTION LIMIT 0")
    const take = "UPDATE stock SET count = count - 1"

    expect(yield* fail(first, "INSERT INTO stock VALUES (1, 0)")).toBe("success")
    expect(yield* fail(first, "SELECT missing")).toBe("failure")
    expect(yield* fail(first, "SET statement_timeout = 10; SELECT pg_sleep(10)")).toBe("transient")
    expect(yield* read(() => connect({ user: "limited" }))).toBe("transient, proof")

    // Each of six conflicts in a row is run again, unmarked, and the seventh attempt commits once.
    let attempts = 0
    const transaction = async () => {
      await first.query("ROLLBACK; BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT * FROM stock")
      if (++attempts <= 6) await second.query(take)
      await first.query(`${take}; COMMIT`)
    }
    yield* runOnTestClock(yield* Policy.make([Auto.make({ timeout: "1 minute" })]), transaction)
    expect([attempts, (yield* run(first, "SELECT count FROM stock")).rows]).toEqual([7, [{ count: 93 }]])

    // The server stops the session after its COMMIT.
    const closed = new Promise((resolve) => second.once("end", resolve))
    const stop = "SELECT pg_terminate_backend(pg_backend_pid()); SELECT pg_sleep(60)"
    expect(yield* fail(second, `BEGIN; ${take}; COMMIT; ${stop}`)).toBe("transient")
    yield* Effect.promise(() => closed)
    expect(yield* fail(second, "SELECT 1")).toBe("transient")
    expect((yield* run(first, "SELECT count FROM stock")).rows).toEqual([{ count: 92 }])
    yield* Effect.promise(() => first.end())
  })
)

it.scopedLive.skipIf(!hasPostgres())(
  "Auto does not repeat a write when the read after it finds pg's pool exhausted",
  () =>
    Effect.gen(function* () {
      const pool = new pg.Pool({ ...(yield* postgres), user: "test", max: 1 })
      yield* Effect.addFinalizer(() => Effect.promise(() => pool.end()))
      yield* Effect.promise(() => pool.query("CREATE TABLE orders (id int)"))
      const order = async () => {
        await pool.query("INSERT INTO orders VALUES (1)")
        const taken = await pool.connect()
        pool.options.connectionTimeoutMillis = 20
        await pool.query("SELECT * FROM orders").finally(() => {
          pool.options.connectionTimeoutMillis = 0
          taken.release()
        })
      }
      expect(yield* read(() => PromisePolicy.make(Auto.make({ timeout: "8 seconds" })).execute(order))).toBe(
        "transient"
      )
      expect((yield* Effect.promise(() => pool.query("SELECT * FROM orders"))).rowCount).toBe(1)
    })
)

describe("Auto around unmarked work of several steps", () => {
  const auto = () => PromisePolicy.make(Auto.make({ timeout: "2 seconds" }))
  const slowly = (response) => setTimeout(json(200), 30, response)
  const post = (url) => fetch(url, { method: "POST" })

  it.scopedLive.each([
    ["a read that is still under way", (url) => fetch(url), (closed) => fetch(closed)],
    [
      "a step that cannot be seen",
      () => new Promise((resolve) => setTimeout(resolve, 1)),
      () => Promise.reject({ status: 429, headers: { "retry-after-ms": "200" } })
    ]
  ])("does not repeat a write that follows %s, when another branch has been refused", ([, step, refuse]) =>
    Effect.gen(function* () {
      const [reads, writes, closed] = [yield* peer(slowly), yield* peer(json(200)), yield* closedUrl]
      let written
      const branch = () => (written = step(reads.url).then(() => post(writes.url)))
      yield* Effect.flip(Effect.tryPromise(() => auto().execute(() => Promise.all([branch(), refuse(closed)]))))
      yield* Effect.promise(() => written)
      expect(writes.seen).toHaveLength(1)
    })
  )

  it.scopedLive("does not repeat a write that waited for a connection of a pool", () =>
    Effect.gen(function* () {
      const [writes, closed, policy] = [yield* peer(slowly), yield* closedUrl, auto()]
      const pool = new Pool(writes.url, { connections: 2 })
      const work = async () => {
        await (await pool.request({ path: "/", method: "POST" })).body.dump()
        await fetch(closed)
      }
      yield* Effect.promise(() => Promise.allSettled(Array.from({ length: 8 }, () => policy.execute(work))))
      yield* Effect.promise(() => pool.close())
      expect(writes.seen).toHaveLength(8)
    })
  )

  it.scopedLive("does not repeat a write that another call sent for it in a batch", () =>
    Effect.gen(function* () {
      const [writes, closed, policy] = [yield* peer(json(200)), yield* closedUrl, auto()]
      let batch
      const save = () =>
        (batch ??= new Promise((resolve) => setImmediate(resolve))
          .then(() => post(writes.url))
          .finally(() => (batch = undefined)))
      const work = () => save().then(() => fetch(closed))
      yield* Effect.promise(() => Promise.allSettled(Array.from({ length: 4 }, () => policy.execute(work))))
      expect(writes.seen).toHaveLength(1)
    })
  )

  it.scopedLive("repeats a write that got a 429 after a read, while other calls' writes are answered", () =>
    Effect.gen(function* () {
      const other = yield* peer(json(200))
      const write = AsyncResource.bind(() => post(other.url))
      const reads = yield* peer((response) => void write().then(() => json(200)(response)))
      const writes = yield* peer((response, nth) => json(nth === 1 ? 429 : 200, {}, { "retry-after": "0" })(response))
      const work = async () => {
        await fetch(reads.url)
        const response = await post(writes.url)
        return response.ok || Promise.reject({ response })
      }
      expect(yield* Effect.promise(() => auto().execute(work))).toBe(true)
    })
  )
})
