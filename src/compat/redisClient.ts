/**
 * Tells the clients of node-redis and ioredis apart, and gives them one way to run a script. Neither package names
 * its kinds or versions at run time, so each is known by its members.
 */

export type Argument = string | Buffer

export interface Driver {
  /** Whether it is connected or trying to be. */
  isOpen(): boolean
  /** Whether a command would be written now, and not kept for later. */
  isReady(): boolean
  /** The key only picks the node. Strings in the reply are buffers. */
  send(key: string, command: string, args: Array<Argument>): Promise<unknown>
  /** Only a cluster has it: the address of the master that holds a key, as far as the client knows. */
  readonly nodeOf: ((key: string, slotOf: (key: string) => number) => string | undefined) | undefined
}

interface IoRedis {
  readonly status: string
  readonly isCluster?: boolean
  readonly slots?: ReadonlyArray<ReadonlyArray<string> | undefined>
  readonly options?: { keyPrefix?: string; enableAutoPipelining?: boolean; dropBufferSupport?: boolean; role?: string }
  connect(): Promise<unknown>
  callBuffer(command: string, args: Array<Argument>): Promise<unknown>
  pipeline(commands: Array<Array<Argument>>): { exec(): Promise<[[error: Error | null, reply: unknown]]> }
}

/** A client, pool, cluster or sentinel, of version 4, 5 or 6. */
export interface NodeRedis {
  readonly isOpen?: boolean
  readonly isReady?: boolean
  readonly options?: { legacyMode?: boolean }
  readonly v4?: NodeRedis
  readonly masters?: ReadonlyArray<unknown>
  readonly slots?: ReadonlyArray<{ master: { address: string } } | undefined>
  on(event: string, listener: (error: unknown) => void): unknown
  connect(): Promise<unknown>
  duplicate?(): NodeRedis
  withCommandOptions?(options: object): NodeRedis
  destroy?(): unknown
  disconnect(): unknown
  sendCommand(...command: Array<unknown>): Promise<unknown>
}

/** Version 4 reads the first. Later ones name a type of reply by its first byte, which is `$` for a string. */
const AS_BUFFERS = { returnBuffers: true, typeMapping: { ["$".charCodeAt(0)]: Buffer } }

/** A driver, or why a client of these packages can have none, or `undefined` for what is no client. */
export const driverOf = (client: unknown): Driver | string | undefined => {
  if (typeof client !== "object" || client === null) return undefined
  if ("callBuffer" in client && "status" in client) return ioRedisDriver(client as IoRedis)
  if ("send_command" in client) return "node-redis 3 and earlier are too old; use 4.6 or later"
  if (!("sendCommand" in client)) return undefined
  if ("on" in client) return nodeRedisDriver(client as NodeRedis)
  return "a legacy() wrapper or a sentinel's acquire() lease has no connection of its own; pass the client behind it"
}

const sendInPipeline = async (client: IoRedis, command: string, args: Array<Argument>): Promise<unknown> => {
  const [[error, reply]] = await client.pipeline([[`${command}Buffer`, ...args]]).exec()
  if (error !== null) throw error
  return reply
}

const ioRedisDriver = (client: IoRedis): Driver | string => {
  const { dropBufferSupport, enableAutoPipelining, keyPrefix = "", role } = client.options ?? {}
  if (dropBufferSupport === true) return "ioredis's dropBufferSupport is on, and replies are binary"
  if (role === "slave") return `ioredis's role is "slave", and a replica is read-only`
  // A lazy client would connect on its first command, but lose that command if it has no offline queue.
  if (client.status === "wait") client.connect().catch(() => {})
  return {
    isOpen: () => client.status !== "end",
    isReady: () => client.status === "ready",
    // Auto-pipelining drops the command's name from `callBuffer`. It leaves an explicit pipeline alone.
    send: (_key, command, args) =>
      enableAutoPipelining === true ? sendInPipeline(client, command, args) : client.callBuffer(command, args),
    nodeOf: client.isCluster === true ? (key, slotOf) => client.slots?.[slotOf(keyPrefix + key)]?.[0] : undefined
  }
}

const nodeRedisDriver = (client: NodeRedis): Driver | string => {
  const isCluster = "masters" in client
  const isPool = "totalClients" in client
  const isSentinel = "getSentinelNode" in client
  if (!isCluster && !isPool && !("isReady" in client)) return "this node-redis is too old; use 4.6 or later"
  const modern = client.options?.legacyMode === true ? (client.v4 ?? client) : client
  // A client copies its own options for each command and adds ours. If that adds a member, V8 makes a new hidden class.
  const commands = isCluster || isPool || isSentinel ? modern : (modern.withCommandOptions?.(AS_BUFFERS) ?? modern)
  const isOpen = () => client.isOpen !== false
  return {
    isOpen,
    // A pool does not say whether it is ready, nor does a cluster before version 6.
    isReady: () => client.isReady ?? (isOpen() && client.masters?.length !== 0),
    send: (key, command, args) => {
      const routing = isCluster ? [key, false] : isSentinel ? [false] : []
      return commands.sendCommand(...routing, [command, ...args], AS_BUFFERS)
    },
    nodeOf: isCluster ? (key, slotOf) => client.slots?.[slotOf(key)]?.master.address : undefined
  }
}

/** Version 4 has no `destroy`. Up to 6.2, closing a client that has already lost its connection throws. */
export const closeNodeRedis = async (client: NodeRedis): Promise<void> => {
  try {
    await (client.destroy === undefined ? client.disconnect() : client.destroy())
  } catch {
    // It is closed, which is all that was asked.
  }
}

/** A client that neither reconnects nor keeps commands, or `undefined` if the package is older than version 4. */
export const createNodeRedis = (redis: object, url: string): NodeRedis | undefined =>
  "createCluster" in redis
    ? (redis as unknown as { createClient(options: object): NodeRedis }).createClient({
        url,
        disableOfflineQueue: true,
        // The store bounds every call itself, and the client's own wait to reconnect cannot be cancelled.
        commandOptions: { timeout: undefined },
        socket: { reconnectStrategy: false }
      })
    : undefined

/** The error that a cluster or a reconnect strategy has wrapped in its own. */
export const innerErrorOf = (error: unknown): unknown => {
  const { cause, lastNodeError, originalError } = Object(error) as Record<string, unknown>
  return lastNodeError ?? originalError ?? cause ?? error
}
