/**
 * The connection that the store opens for itself from a URL. It reconnects for ever and keeps no command meanwhile.
 */
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { StoreFailure } from "../store/operation.js"
import { type Connection, connectionOf } from "./connection.js"
import { failureOf } from "./failure.js"

const RECONNECT_MILLIS = 200

/** `redis` is imported only here, so that the subpath loads for someone who has only ioredis. */
export const ownConnection = (url: string): Effect.Effect<Connection, never, Scope.Scope> =>
  Effect.gen(function* () {
    const { createClient } = yield* Effect.promise(() => import("redis"))
    const listeners = new Set<() => void>()
    let lastFailure: StoreFailure | undefined
    let retry: NodeJS.Timeout | undefined

    const open = () => {
      const client = createClient({
        url,
        disableOfflineQueue: true,
        // The store bounds every call itself, and the client's own wait to reconnect cannot be cancelled.
        commandOptions: { timeout: undefined as never },
        socket: { reconnectStrategy: false }
      })
      const notify = () => listeners.forEach((listener) => listener())
      const failed = (error: unknown) => {
        if (client !== current?.client || retry !== undefined) return
        lastFailure = failureOf(error)
        retry = setTimeout(reconnect, wasReady ? 0 : RECONNECT_MILLIS)
        notify()
      }
      let wasReady = false
      client.on("error", failed).on("ready", () => {
        // Closing cannot stop a connection that is still being made.
        if (client !== current?.client) return client.destroy()
        wasReady = true
        lastFailure = undefined
        notify()
      })
      client.connect().catch(failed)
      return { client, connection: connectionOf(client) }
    }

    const close = () => {
      const closing = current
      current = undefined
      clearTimeout(retry)
      retry = undefined
      closing?.client.destroy()
    }

    const reconnect = () => {
      if (current === undefined) return
      close()
      current = open()
    }

    let current: { readonly client: { destroy(): void }; readonly connection: Connection } | undefined
    yield* Effect.acquireRelease(
      Effect.sync(() => (current = open())),
      () => Effect.sync(close)
    )
    return {
      isCluster: false,
      isReady: () => current?.connection.isReady() === true,
      send: (key, command, args) => current!.connection.send(key, command, args),
      watch: (listener) => {
        listeners.add(listener)
        return () => void listeners.delete(listener)
      },
      lastFailure: () => lastFailure,
      reconnect
    }
  })
