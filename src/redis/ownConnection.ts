/**
 * A node-redis connection that the store opens and closes itself. It replaces a failed client for ever.
 */
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { closeNodeRedis, type Driver, type NodeRedis } from "../compat/redisClient.js"
import type { StoreFailure } from "../store/operation.js"
import type { Connection } from "./connection.js"
import { failureOf } from "./failure.js"

const RECONNECT_MILLIS = 200

export const ownConnection = (
  create: () => readonly [NodeRedis, Driver]
): Effect.Effect<Connection, never, Scope.Scope> =>
  Effect.gen(function* () {
    let current: NodeRedis | undefined
    let driver: Driver
    let failure: StoreFailure | undefined
    let retry: NodeJS.Timeout | undefined

    const open = () => {
      const [client, itsDriver] = create()
      current = client
      driver = itsDriver
      let wasReady = false
      const failed = (error: unknown) => {
        if (client !== current || retry !== undefined) return
        if (!wasReady) failure = failureOf(error)
        retry = setTimeout(reconnect, wasReady ? 0 : RECONNECT_MILLIS)
        connection.onChange()
      }
      const connected = () => {
        // Closing cannot stop a connection that is still being made.
        if (client !== current) return void closeNodeRedis(client)
        clearTimeout(retry)
        retry = undefined
        wasReady = true
        failure = undefined
        connection.onChange()
      }
      // A cluster or a sentinel stays ready through the errors of its nodes, and mends them itself.
      client.on("error", (error) => itsDriver.isReady() || failed(error))
      client.connect().then(connected, failed)
    }

    const close = () => {
      const closing = current
      current = undefined
      clearTimeout(retry)
      retry = undefined
      if (closing !== undefined) void closeNodeRedis(closing)
    }

    const reconnect = () => {
      if (current === undefined) return
      close()
      open()
    }

    const connection: Connection = {
      driver: () => driver,
      failure: () => failure,
      onChange: () => {},
      // One silent node is no reason to drop the connections to the others.
      reconnect: () => {
        if (driver.nodeOf === undefined) reconnect()
      }
    }
    yield* Effect.acquireRelease(Effect.sync(open), () => Effect.sync(close))
    return connection
  })
