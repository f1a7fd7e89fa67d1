/**
 * The little that the store needs of a Redis client, from node-redis or ioredis, single or cluster.
 */
import type { StoreFailure } from "../internal/store/operation.js"

interface Emitter {
  on(event: string, listener: () => void): unknown
  off(event: string, listener: () => void): unknown
}

/** A client or a cluster of the `redis` package. */
export interface NodeRedisClient extends Emitter {
  readonly isReady: boolean
  sendCommand(...command: never): Promise<unknown>
}

/** A client or a cluster of the `ioredis` package. */
export interface IoRedisClient extends Emitter {
  readonly status: string
  call(command: string, ...args: Array<string>): Promise<unknown>
}

export type Client = NodeRedisClient | IoRedisClient

export interface Connection {
  /** Whether a command would be written now, and not kept for later. */
  isReady(): boolean
  readonly isCluster: boolean
  /** The key only picks the node. */
  send(key: string, command: string, args: Array<string>): Promise<unknown>
  /** Calls `listener` whenever it may have become ready. Returns the way to stop. */
  watch(listener: () => void): () => void
  /** Why it is not ready, if that is known. */
  readonly lastFailure?: () => StoreFailure | undefined
  readonly reconnect?: () => void
}

interface NodeRedisCommands {
  sendCommand(command: Array<string>): Promise<unknown>
  sendCommand(key: string, isReadonly: boolean, command: Array<string>): Promise<unknown>
}

/** A node-redis cluster says `connect` where the others say `ready`. */
const EVENTS = ["ready", "connect"]

export const connectionOf = (client: Client): Connection => {
  const watch = (listener: () => void) => {
    for (const event of EVENTS) client.on(event, listener)
    return () => EVENTS.forEach((event) => client.off(event, listener))
  }
  if ("status" in client) {
    return {
      watch,
      // A lazy client waits for its first command before it connects.
      isReady: () => client.status === "ready" || client.status === "wait",
      isCluster: "isCluster" in client && client.isCluster === true,
      send: (_key, command, args) => client.call(command, ...args)
    }
  }
  const commands = client as unknown as NodeRedisCommands
  const isCluster = "masters" in client
  return {
    watch,
    isReady: () => client.isReady,
    isCluster,
    send: (key, command, args) =>
      isCluster ? commands.sendCommand(key, false, [command, ...args]) : commands.sendCommand([command, ...args])
  }
}
