/**
 * The little that the store needs of a Redis client, and that for a client which the user has handed in.
 */
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Driver } from "../compat/redisClient.js"
import { StoreFailure } from "../store/operation.js"
import { failureOf } from "./failure.js"

interface Emitter {
  on(event: string, listener: () => void): unknown
  off(event: string, listener: () => void): unknown
}

/** A client, pool, cluster or sentinel of the `redis` package. */
export interface NodeRedisClient extends Emitter {
  sendCommand(...command: never): Promise<unknown>
}

/** A client or a cluster of the `ioredis` package. */
export interface IoRedisClient extends Emitter {
  readonly status: string
  callBuffer(...command: never): Promise<unknown>
}

export type Client = NodeRedisClient | IoRedisClient

export interface Connection {
  driver(): Driver
  /** Why it is not ready. It is `undefined` until an attempt to connect has failed. */
  failure(): StoreFailure | undefined
  /** Called whenever it may have become ready, or has failed to. */
  onChange: () => void
  readonly reconnect?: () => void
}

const CLIENT_CLOSED = new StoreFailure("the client has been closed")

export const givenConnection = (client: Client, driver: Driver): Effect.Effect<Connection, never, Scope.Scope> =>
  Effect.gen(function* () {
    let failure: StoreFailure | undefined
    let wasReady = driver.isReady()
    const connection: Connection = {
      driver: () => driver,
      failure: () => (driver.isOpen() ? failure : CLIENT_CLOSED),
      onChange: () => {}
    }
    const changed = (error?: unknown) => {
      if (driver.isReady()) failure = undefined
      // The error that ends a good connection says nothing of the next one.
      else if (error !== undefined && !wasReady) failure = failureOf(error)
      wasReady = driver.isReady()
      connection.onChange()
    }
    // A node-redis cluster says `connect` where the others say `ready`. Without a listener, an `error` is thrown.
    const listeners = [
      ...["ready", "connect", "reconnecting", "end"].map((event) => [event, () => changed()] as const),
      ["error", changed] as const
    ]
    yield* Effect.acquireRelease(
      Effect.sync(() => listeners.forEach(([event, listener]) => client.on(event, listener))),
      () => Effect.sync(() => listeners.forEach(([event, listener]) => client.off(event, listener)))
    )
    return connection
  })
