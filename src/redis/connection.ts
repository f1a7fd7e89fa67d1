/**
 * The little that the store needs of a Redis client, from node-redis or ioredis, single or cluster.
 */
import type { StoreFailure } from "../store/operation.js"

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
  callBuffer(...command: never): Promise<unknown>
}

export type Client = NodeRedisClient | IoRedisClient

export type Argument = string | Buffer

export interface Connection {
  /** Whether a command would be written now, and not kept for later. */
  isReady(): boolean
  readonly isCluster: boolean
  /** The key only picks the node. Strings in the reply are buffers. */
  send(key: string, command: string, args: Array<Argument>): Promise<unknown>
  /** Calls `listener` whenever it may have become ready. Returns the way to stop. */
  watch(listener: () => void): () => void
  /** Why it is not ready, if that is known. */
  readonly lastFailure?: () => StoreFailure | undefined
  readonly reconnect?: () => void
}

/** The public types above leave out what differs between versions, and between a client and a cluster. */
interface Commands {
  callBuffer(command: string, args: Array<Argument>): Promise<unknown>
  sendCommand(command: Array<Argument>, options: object): Promise<unknown>
  sendCommand(key: string, isReadonly: boolean, command: Array<Argument>, options: object): Promise<unknown>
}

/** node-redis names a type of reply by its first byte, which is `$` for a string. */
const AS_BUFFERS = { typeMapping: { ["$".charCodeAt(0)]: Buffer } }

/** A node-redis cluster says `connect` where the others say `ready`. */
const EVENTS = ["ready", "connect"]

export const connectionOf = (client: Client): Connection => {
  const watch = (listener: () => void) => {
    for (const event of EVENTS) client.on(event, listener)
    return () => EVENTS.forEach((event) => client.off(event, listener))
  }
  const commands = client as unknown as Commands
  if ("status" in client) {
    return {
      watch,
      // A lazy client waits for its first command before it connects.
      isReady: () => client.status === "ready" || client.status === "wait",
      isCluster: "isCluster" in client && client.isCluster === true,
      send: (_key, command, args) => commands.callBuffer(command, args)
    }
  }
  const isCluster = "masters" in client
  return {
    watch,
    isReady: () => client.isReady,
    isCluster,
    send: (key, command, args) =>
      isCluster
        ? commands.sendCommand(key, false, [command, ...args], AS_BUFFERS)
        : commands.sendCommand([command, ...args], AS_BUFFERS)
  }
}
