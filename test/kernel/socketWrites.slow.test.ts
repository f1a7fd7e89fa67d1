/** `Auto` around unmarked work that writes to a real database before the step that fails. */
import { afterAll, beforeEach, describe, expect, it } from "@effect/vitest"
import { Effect, Exit, Scope } from "effect"
import { Auto, ConcurrencyLimit, Errors, Policy, RateLimit } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { RedisStore } from "effect-resilience/redis"
import { Redis } from "ioredis"
import { AsyncResource } from "node:async_hooks"
import { spawn } from "node:child_process"
import { createHash } from "node:crypto"
import { once } from "node:events"
import * as Http from "node:http"
import * as Net from "node:net"
import { Worker } from "node:worker_threads"
import pg from "pg"
import { createClient } from "redis"
import { WebSocket } from "undici"
import { closedUrl, listen, peer } from "../support/peer.js"
import { hasPostgres, postgres } from "../support/postgres.js"
import { hasRedis, scopedRedis } from "../support/redis.js"

const scope = Effect.runSync(Scope.make())
const forThisFile = (resource) => Effect.runPromise(Effect.provideService(resource, Scope.Scope, scope))
afterAll(() => Effect.runPromise(Scope.close(scope, Exit.void)))

const auto = () => Auto.make({ timeout: "3 seconds" })
const entries = {
  promises: (work) => PromisePolicy.make(auto()).execute(work),
  Effect: (work) => Effect.runPromise(Effect.flatMap(auto(), (policy) => policy.run(Effect.tryPromise(work))))
}

/** A POST that is turned away the first time. */
const limited = async () => {
  const server = await forThisFile(
    peer((response, nth) => response.writeHead(nth === 1 ? 429 : 200, { "retry-after": "0" }).end())
  )
  return async () => {
    const response = await fetch(server.url, { method: "POST" })
    if (!response.ok) throw Object.assign(new Error("limited"), { response })
  }
}

describe.skipIf(!hasPostgres()).each(Object.entries(entries))("PostgreSQL, from %s", (_, run) => {
  let server, pool
  beforeEach(async () => {
    server ??= { ...(await forThisFile(postgres)), user: "test" }
    pool = new pg.Pool({ ...server, max: 2 })
    await pool.query("DROP TABLE IF EXISTS orders; CREATE TABLE orders (id int)")
    return () => pool.end()
  })

  const insert = (id = 0, client = pool) => client.query("INSERT INTO orders VALUES ($1)", [id])
  const orders = async () => (await pool.query("SELECT id FROM orders ORDER BY id")).rows.map(({ id }) => id)
  const conflict = (client) => client.query("DO $$ BEGIN RAISE serialization_failure; END $$")
  const transaction = async (body) => {
    const client = await pool.connect()
    try {
      await client.query("BEGIN")
      await body(client)
      await client.query("COMMIT")
    } catch (error) {
      await client.query("ROLLBACK")
      throw error
    } finally {
      client.release()
    }
  }

  it.each([
    [
      "a refused connection",
      async () =>
        (
          (url) => () =>
            fetch(url)
        )(await Effect.runPromise(closedUrl))
    ],
    ["a 429", limited],
    ["a statement's conflict", () => () => conflict(pool)],
    ["a transaction's conflict", () => () => transaction(conflict)]
  ])("does not repeat a statement or a transaction before %s", async (_, makeStep) => {
    for (const write of [() => insert(1), () => transaction((client) => insert(2, client))]) {
      const step = await makeStep()
      await expect(run(() => write().then(step))).rejects.toThrow()
    }
    expect(await orders()).toEqual([1, 2])
  })

  it("does not repeat a write on another connection during a transaction", async () => {
    await expect(run(() => transaction((client) => insert().then(() => conflict(client))))).rejects.toThrow()
    expect(await orders()).toEqual([0])
  })

  it("does not repeat writes that waited for a connection of the pool", async () => {
    const closed = await Effect.runPromise(closedUrl)
    const ids = [...Array(12).keys()]
    const down = new pg.Pool({ ...server, port: Number(new URL(closed).port) })
    const stepOf = (id) => [() => fetch(closed), () => transaction(conflict), () => down.query("SELECT 1")][id % 3]()
    await Promise.allSettled(ids.map((id) => run(() => insert(id).then(() => stepOf(id)))))
    expect(await orders()).toEqual(ids)
  })

  it.each([
    ["beside the request that fails", (write, post) => Promise.all([write, post()])],
    ["beside an earlier read", (write, post, read) => Promise.all([write, read()]).then(post)]
  ])("does not repeat a write that the pool queued %s", async (_, work) => {
    const [closed, ids] = [await Effect.runPromise(closedUrl), [...Array(12).keys()]]
    const slow = await forThisFile(peer((response) => setTimeout(() => response.end(), 300)))
    const read = () => fetch(slow.url).then((response) => response.text())
    const otherPool = new pg.Pool(server)
    await run(() => Promise.all([pool, pool, otherPool].map((each) => each.query("SELECT 1"))))
    const writes = []
    const write = (id) => writes[writes.push(pool.query("INSERT INTO orders SELECT $1 FROM pg_sleep(0.02)", [id])) - 1]
    await Promise.allSettled(ids.map((id) => run(() => work(write(id), () => fetch(closed), read))))
    await Promise.all([...writes, otherPool.end()])
    expect(await orders()).toEqual(ids)
  })

  it("does not repeat a write that was made in another context before a conflict", async () => {
    const server = await forThisFile(peer((response) => response.end()))
    let posts = 0
    const post = AsyncResource.bind(() => (posts++, fetch(server.url, { method: "POST" })))
    const [write, unseenConflict] = [AsyncResource.bind(insert), AsyncResource.bind(() => conflict(pool))]
    await expect(run(() => post().then(() => transaction(conflict)))).rejects.toThrow()
    await expect(run(() => write(1).then(() => conflict(pool)))).rejects.toThrow()
    await expect(run(() => write(2).then(unseenConflict))).rejects.toThrow()
    await expect(run(() => insert(3).then(unseenConflict))).rejects.toThrow()
    expect([posts, await orders()]).toEqual([1, [1, 2, 3]])
  })

  it("gives a conflict to the caller whose transaction it has aborted", async () => {
    await run(async () => {})
    let runs = 0
    await expect(transaction((client) => run(() => (runs++, conflict(client))))).rejects.toThrow()
    expect(runs).toBe(1)
  })

  it("does not give a nested refusal as the call's own after a write", async () => {
    const inner = PromisePolicy.make(RateLimit.make({ limit: 1, per: "1 hour", maxWait: 0 }))
    await inner.execute(() => {})
    const errorAfter = (step) =>
      PromisePolicy.make(auto())
        .execute(() => step().then(() => inner.execute(() => {})))
        .catch((error) => error)
    expect(Errors.isRefusal(await errorAfter(() => pool.query("SELECT 1")))).toBe(true)
    expect(Errors.isRefusal(await errorAfter(insert))).toBe(false)
  })

  it("repeats a transaction that was rolled back, also after a read", async () => {
    let runs = 0
    const body = (client) => insert(++runs, client).then(() => runs < 3 && conflict(client))
    await run(() => pool.query("SELECT 1").then(() => transaction(body)))
    expect(await orders()).toEqual([3])
  })

  it("repeats a request that was turned away, while other code reads", async () => {
    const post = await limited()
    await pool.query("SELECT 1")
    const read = AsyncResource.bind(() => pool.query("SELECT 1"))
    await expect(run(() => read().then(post))).resolves.toBeUndefined()
  })

  it("repeats a lone statement that met a conflict", async () => {
    let runs = 0
    await run(() => (++runs < 3 ? conflict(pool) : insert(runs)))
    expect(await orders()).toEqual([3])
  })

  it("repeats work that the database had no connection for", async () => {
    await pool.query("CREATE ROLE limited LOGIN CONNECTION LIMIT 0")
    let runs = 0
    const connect = () => new pg.Client({ ...server, user: ++runs < 3 ? "limited" : "test" }).connect()
    await run(() => connect().then((client) => client.end()))
    expect(runs).toBe(3)
  })
})

describe.each(Object.entries(entries))("other connections, from %s", (_, run) => {
  it.skipIf(!hasRedis)("does not repeat a command to Redis", async () => {
    const [redis, post] = [new Redis((await forThisFile(scopedRedis())).url), await limited()]
    await redis.ping()
    await expect(run(() => redis.incr("orders").then(post))).rejects.toThrow()
    expect(await redis.get("orders").finally(() => redis.disconnect())).toBe("1")
  })

  it.skipIf(!hasRedis)("repeats a command that a demoted Redis refused only if none went before it", async () => {
    const client = await createClient({ url: (await forThisFile(scopedRedis())).url }).connect()
    const admin = await client.duplicate().connect()
    const { port } = new URL(await Effect.runPromise(closedUrl))
    await admin.replicaOf("127.0.0.1", Number(port))
    let runs = 0
    await run(async () => runs++ === 0 && client.incr("alone"))
    await admin.sendCommand(["REPLICAOF", "NO", "ONE"])
    // These are sent from another context, as when they share a flush with another caller's.
    const incr = AsyncResource.bind(() => client.incr("orders"))
    const demote = AsyncResource.bind(() => admin.replicaOf("127.0.0.1", Number(port)))
    let laterRuns = 0
    const work = async () => {
      laterRuns++
      await incr().then(demote)
      await client.incr("orders")
    }
    await expect(run(work)).rejects.toThrow()
    expect([runs, laterRuns]).toEqual([2, 1])
    for (const each of [client, admin]) each.destroy()
  })

  it.each([
    ["a child process", () => once(spawn(process.execPath, ["--version"], { stdio: "ignore" }), "exit")],
    ["a thread", () => once(new Worker("", { eval: true, execArgv: [] }), "exit")]
  ])("does not start %s again", async (_, start) => {
    const post = await limited()
    await expect(run(() => start().then(post))).rejects.toThrow()
  })

  it("does not repeat a message on undici's WebSocket", async () => {
    const server = Http.createServer().on("upgrade", ({ headers }, socket) => {
      const key = createHash("sha1").update(`${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`)
      socket.on("error", () => {}).on("data", () => socket.destroy())
      socket.write(
        `HTTP/1.1 101 \r\nconnection: upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: ${key.digest("base64")}\r\n\r\n`
      )
    })
    const post = await limited()
    await run(async () => {})
    const client = new WebSocket((await forThisFile(listen(server))).url)
    await once(client, "open")
    await expect(run(async () => (client.send("order"), post()))).rejects.toThrow()
  })

  it("does not repeat what a server sends to one of its clients", async () => {
    const [server, post] = [Net.createServer(), await limited()]
    Net.connect((await forThisFile(listen(server))).port, "127.0.0.1").resume()
    const [socket] = await once(server, "connection")
    await expect(run(async () => (socket.write("order"), post()))).rejects.toThrow()
    socket.end()
  })

  it("does not take a conflict that a peer passes on for proof", async () => {
    const { port } = await forThisFile(listen(Net.createServer((socket) => socket.on("data", () => socket.end("no")))))
    let runs = 0
    const call = async () => {
      await once(Net.connect(port, "127.0.0.1").end(`order ${++runs}`), "data")
      throw Object.assign(new Error("could not serialize access"), { code: "40001", severity: "ERROR" })
    }
    await expect(run(call)).rejects.toThrow()
    expect(runs).toBe(1)
  })

  it("does not count the request that opens a proxy's tunnel", async () => {
    const { port } = await forThisFile(listen(Net.createServer((socket) => socket.resume().end())))
    const tunnel = () =>
      new Promise((resolve) => {
        Net.connect(port, "127.0.0.1").on("close", resolve).resume().write("CONNECT bank.test:443 HTTP/1.1\r\n\r\n")
      })
    const post = await limited()
    await expect(run(() => tunnel().then(post))).resolves.toBeUndefined()
  })

  it("counts what is written while connecting only if the connection is made", async () => {
    const send = (port) =>
      new Promise((resolve, reject) => {
        Net.connect(port, "127.0.0.1").on("error", reject).on("close", resolve).resume().write("order")
      })
    let [received, runs] = [0, 0]
    const server = Net.createServer((socket) => socket.on("data", () => socket.end(String(++received))))
    const [{ port }, post] = [await forThisFile(listen(server)), await limited()]
    const closedPort = Number(new URL(await Effect.runPromise(closedUrl)).port)
    await expect(run(() => send(++runs === 1 ? closedPort : port).then(post))).rejects.toThrow()
    expect([runs, received]).toEqual([2, 1])
  })
})

describe.skipIf(!hasRedis)("the traffic of shared stages is no write of the work", () => {
  const shared = () =>
    Policy.make([
      RateLimit.shared({ name: "rate", limit: 100, per: "1 second" }),
      ConcurrencyLimit.shared({ name: "permits", limit: 10 })
    ])

  it.scopedLive.each([
    ["in its policy", (work) => Effect.flatMap(Policy.make([auto(), shared()]), (policy) => policy.run(work))],
    ["in a nested one", (work) => Effect.flatMap(Effect.all([auto(), shared()]), ([a, b]) => a.run(b.run(work)))]
  ])("%s", ([, run]) =>
    Effect.gen(function* () {
      const [{ url }, post] = [yield* scopedRedis(), yield* Effect.promise(limited)]
      const call = Effect.provide(run(Effect.tryPromise(post)), RedisStore.layer({ url }))
      expect((yield* Effect.exit(call))._tag).toBe("Success")
    })
  )
})
