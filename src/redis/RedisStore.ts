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
import { createNodeRedis, type Driver, driverOf, type NodeRedis } from "../compat/redisClient.js"
import { BadOption, checkOf, showPath } from "../kernel/options.js"
import { UnusableStore } from "../store/operation.js"
import { makeStore, type Service, Store } from "../store/service.js"
import { checkAccount } from "./accountCheck.js"
import { RedisBackend } from "./backend.js"
import { type Client, type Connection, givenConnection } from "./connection.js"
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
  /** A node-redis or ioredis client: single, pool, cluster or sentinel. Its owner connects it and closes it. */
  readonly client: Client
}

export type Options = UrlOptions | ClientOptions

/**
 * Provides `Store`. It waits up to 250 ms for Redis, and succeeds whether or not that is up. A client or an account
 * that cannot be used is a defect that names the cause.
 *
 * The causes are a wrong password, a replica, a single client on a cluster node, disabled scripts, and these clients:
 * any in subscriber mode on RESP2, ioredis with `dropBufferSupport`, and node-redis's `legacy()`, `acquire()` lease or
 * unconnected pool. One that turns up later counts as an outage, and is logged as an error once a minute. No message
 * quotes the URL, server or client, so none holds a password.
 *
 * An unconnected node-redis client is duplicated. Only ioredis's `keyPrefix` is applied.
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
        defect instanceof BadOption || defect instanceof UnusableStore
          ? Effect.fail(ConfigError.InvalidData(["path" in defect ? showPath(defect.path) : "url"], defect.message))
          : Effect.die(defect)
      )
    )
  )

const make = (options: Options): Effect.Effect<Service, never, Scope.Scope> =>
  Effect.gen(function* () {
    const prefix = options.prefix ?? "resilience"
    if (typeof prefix !== "string" || prefix === "") refuse("prefix", prefix, "a string that is not empty")
    const connection = yield* "client" in options ? fromClient(options.client) : fromUrl(checkedUrl(options.url))
    const backend = new RedisBackend(connection, prefix)
    return yield* makeStore(backend, yield* checkAccount(backend, connection))
  })

/** A node-redis client that nobody has connected is left as it is, and a copy of it is used. */
const fromClient = (client: Client): Effect.Effect<Connection, never, Scope.Scope> => {
  const driver = checkedDriver(client)
  if (driver.isOpen() || "status" in client) return givenConnection(client, driver)
  const unconnected = client as unknown as NodeRedis
  if (unconnected.duplicate === undefined) throw new UnusableStore("the client is not connected; call its connect()")
  return ownConnection(() => withDriver(unconnected.duplicate!()))
}

/**
 * `redis` is imported only here, so that the subpath loads for someone who has only ioredis. The `try` tells a bundler
 * that the package may be missing.
 */
const loadRedis = async () => {
  try {
    return await import("redis")
  } catch (cause) {
    throw new UnusableStore("a url needs redis 4.6 or later, which did not load", cause)
  }
}

const fromUrl = (url: string): Effect.Effect<Connection, never, Scope.Scope> =>
  Effect.flatMap(Effect.promise(loadRedis), (redis) => ownConnection(() => withDriver(createNodeRedis(redis, url))))

const withDriver = (client: NodeRedis | undefined): readonly [NodeRedis, Driver] => {
  if (client === undefined) throw new UnusableStore("the redis package is too old; use 4.6 or later")
  return [client, checkedDriver(client)]
}

const refuse = (option: string, value: unknown, expected: string): never =>
  checkOf("RedisStore.layer").refuse(option, value, expected)

/** Neither check shows its value, which can hold a password. */
const checkedDriver = (client: unknown): Driver => {
  const driver = driverOf(client) ?? refuse("client", Redacted.make(client), "a node-redis or ioredis client")
  if (typeof driver === "string") throw new UnusableStore(driver)
  return driver
}

const checkedUrl = (given: string | Redacted.Redacted): string => {
  const url = Redacted.isRedacted(given) ? Redacted.value(given) : given
  return URL.canParse(url) && /^rediss?:$/.test(new URL(url).protocol) && /^(\/\d*)?$/.test(new URL(url).pathname)
    ? url
    : refuse("url", Redacted.make(url), "a URL such as redis://:password@host:6379/0, with its password escaped")
}
