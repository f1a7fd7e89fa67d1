import { SqlClient } from "@effect/sql"
import { PgClient } from "@effect/sql-pg"
import { afterAll, describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Layer, ManagedRuntime } from "effect"
import { connect, createServer } from "node:net"
import { Database, serializable } from "../../examples/docs/streams.js"
import { listen } from "../support/peer.js"
import { hasPostgres, postgres } from "../support/postgres.js"

let losesCommitAnswer = false

/** The client talks through a relay, which can drop the connection in place of the answer to a COMMIT. */
const Sql = Layer.unwrapScoped(
  Effect.gen(function* () {
    const server = yield* postgres
    const relay = createServer((client) => {
      const upstream = connect(server.port, server.host).on("error", () => {})
      client.on("close", () => upstream.destroy()).pipe(upstream)
      upstream.on("data", (bytes) =>
        losesCommitAnswer && bytes.includes("COMMIT") ? client.destroy() : client.write(bytes)
      )
    })
    return PgClient.layer({ ...server, port: (yield* listen(relay)).port })
  })
)

describe.skipIf(!hasPostgres())("the manual's SQL recipe", () => {
  const database = ManagedRuntime.make(Sql)
  afterAll(() => database.dispose())

  const test = (name, body) =>
    it(name, () =>
      Effect.gen(function* () {
        const sql = yield* SqlClient.SqlClient
        yield* sql`DROP TABLE IF EXISTS account`
        yield* sql`CREATE TABLE account AS SELECT id, 0 AS cents FROM generate_series(1, 2) AS id`
        const balances = Effect.map(sql`SELECT cents FROM account ORDER BY id`.values, (rows) => rows.flat())
        const add = (id) => sql`UPDATE account SET cents = cents + 1 WHERE id = ${id}`
        yield* Effect.gen(() => body({ sql, add, balances }))
      }).pipe(Effect.provide(Database.Default), database.runPromise)
    )

  /** Runs a transaction to its end on another connection, in the middle of the caller's. */
  const rival = (sql, work) =>
    Effect.promise(() =>
      Effect.runPromise(sql.withTransaction(Effect.zipRight(sql`SET TRANSACTION ISOLATION LEVEL SERIALIZABLE`, work)))
    )

  // Six conflicts in a row are one more than would open the breaker.
  test("retries a conflict in a statement, without counting it", function* ({ add, balances, sql }) {
    let runs = 0
    const meanwhile = Effect.suspend(() => (++runs <= 6 ? rival(sql, add(1)) : Effect.void))
    yield* serializable(Effect.all([balances, meanwhile, add(1)]))
    expect([runs, yield* balances]).toEqual([7, [7, 0]])
  })

  test("retries a conflict at COMMIT, without counting it", function* ({ add, balances, sql }) {
    let reachedCommit = 0
    const meanwhile = Effect.suspend(() =>
      reachedCommit < 6 ? rival(sql, Effect.all([balances, add(2)])) : Effect.void
    )
    yield* serializable(Effect.all([balances, add(1), meanwhile, Effect.sync(() => reachedCommit++)]))
    expect([reachedCommit, yield* balances]).toEqual([7, [1, 6]])
  })

  test("retries a deadlock", function* ({ add, balances }) {
    const locked = { 1: yield* Deferred.make(), 2: yield* Deferred.make() }
    const both = (first, second) =>
      serializable(Effect.all([add(first), Deferred.succeed(locked[first], true), locked[second], add(second)]))
    yield* Effect.all([both(1, 2), both(2, 1)], { concurrency: 2 })
    expect(yield* balances).toEqual([2, 2])
  })

  test("counts other failures, and does not retry them", function* ({ sql }) {
    let runs = 0
    const broken = serializable(
      Effect.zipRight(
        Effect.sync(() => runs++),
        sql`SELECT missing`
      )
    )
    const errors = yield* Effect.replicateEffect(Effect.flip(broken), 6)
    expect([runs, errors.at(-1)._tag]).toEqual([5, "BreakerOpen"])
  })

  test("does not repeat a COMMIT whose answer was lost", function* ({ add, balances }) {
    losesCommitAnswer = true
    const error = yield* Effect.flip(serializable(add(1)))
    losesCommitAnswer = false
    expect(error._tag).toBe("SqlError")
    expect(yield* balances).toEqual([1, 0])
  })
})
