/**
 * The store for a fleet. With this layer in place of `Store.layerMemory`, every instance's `shared` stages keep their
 * state in one Redis, and go on by their `onStoreFailure` while it is away.
 */
import type * as Config from "effect/Config"
import * as ConfigError from "effect/ConfigError"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Redacted from "effect/Redacted"
import type * as Scope from "effect/Scope"
import { BadOption, checkOf } from "../kernel/options.js"
import { probe } from "../store/operation.js"
import { makeStore, type Service, Store } from "../store/service.js"
import { RedisBackend } from "./backend.js"
import { type Client, type Connection, connectionOf } from "./connection.js"
import { ownConnection } from "./ownConnection.js"

export type { Client } from "./connection.js"

interface CommonOptions {
  /** The start of every key, which keeps apps on one Redis apart. Not empty. Default: `"resilience"`. */
  readonly prefix?: string | undefined
}

export interface UrlOptions extends CommonOptions {
  /** `redis://[[user]:password@]host[:port][/database]`, or `rediss://` for TLS. It needs the `redis` package. */
  readonly url: string | Redacted.Redacted
}

export interface ClientOptions extends CommonOptions {
  /** A node-redis or ioredis client, single or cluster. Its owner connects it, closes it and handles its errors. */
  readonly client: Client
}

export type Options = UrlOptions | ClientOptions

const START_WAIT_MILLIS = 250

/**
 * Provides `Store`. It waits up to 250 ms for Redis, and succeeds whether or not that is up.
 *
 * @example
 * const Fleet = Layer.provide(Api.Default, RedisStore.layer({ url: "redis://localhost:6379" }))
 */
export const layer = (options: Options): Layer.Layer<Store> => Layer.scoped(Store, make(options))

/**
 * Like `layer`, with options from Effect's `Config`. A bad one is a `ConfigError`.
 *
 * @example
 * const Redis = RedisStore.layerConfig({ url: Config.redacted("REDIS_URL") })
 */
export const layerConfig = (options: {
  readonly url: Config.Config<string | Redacted.Redacted>
  readonly prefix?: Config.Config<string> | undefined
}): Layer.Layer<Store, ConfigError.ConfigError> =>
  Layer.scoped(
    Store,
    Effect.all({ url: options.url, prefix: options.prefix ?? Effect.succeed(undefined) }).pipe(
      Effect.flatMap(make),
      Effect.catchAllDefect((defect) =>
        defect instanceof BadOption
          ? Effect.fail(ConfigError.InvalidData([defect.option], defect.message))
          : Effect.die(defect)
      )
    )
  )

const make = (options: Options): Effect.Effect<Service, never, Scope.Scope> =>
  Effect.gen(function* () {
    const prefix = options.prefix ?? "resilience"
    if (typeof prefix !== "string" || prefix === "") refuse("prefix", prefix, "a string that is not empty")
    const connection =
      "client" in options ? connectionOf(checkedClient(options.client)) : yield* ownConnection(checkedUrl(options.url))
    const backend = new RedisBackend(connection, prefix)
    yield* Effect.acquireRelease(
      Effect.sync(() => connection.watch(() => backend.connectionChanged())),
      (stop) => Effect.sync(stop)
    )
    yield* greet(backend, connection)
    return yield* makeStore(backend)
  })

const refuse = (option: string, value: unknown, expected: string): never =>
  checkOf("RedisStore.layer").refuse(option, value, expected)

/** Neither check shows its value, which can hold a password. */
const checkedClient = (client: Client): Client =>
  typeof client?.on === "function" && ("status" in client || "isReady" in client)
    ? client
    : refuse("client", Redacted.make(client), "a node-redis or ioredis client")

const checkedUrl = (given: string | Redacted.Redacted): string => {
  const url = Redacted.isRedacted(given) ? Redacted.value(given) : given
  return URL.canParse(url) && /^rediss?:$/.test(new URL(url).protocol) && /^(\/\d*)?$/.test(new URL(url).pathname)
    ? url
    : refuse("url", Redacted.make(url), "a URL such as redis://:password@host:6379/0, with its password escaped")
}

/** Spares the first calls the wait for a connection, and learns Redis's clock. Sockets keep real time, and so does this. */
const greet = (backend: RedisBackend, connection: Connection): Effect.Effect<void> =>
  Effect.async((resume) => {
    const settle = () => {
      request.isSettled = true
      clearTimeout(timer)
      stopWatching()
      resume(Effect.void)
    }
    const timer = setTimeout(settle, START_WAIT_MILLIS)
    const stopWatching = connection.watch(() => connection.lastFailure?.() && settle())
    const key = { kind: "probe", name: "start", key: undefined }
    const timeoutMillis = START_WAIT_MILLIS
    const request = { operation: probe, key, input: undefined, now: 0, timeoutMillis, isSettled: false, settle }
    backend.execute(request)
    return Effect.sync(settle)
  })
