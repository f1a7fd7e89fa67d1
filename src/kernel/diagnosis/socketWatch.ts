/**
 * Work may write to a database or a broker before the step that fails. Node publishes nothing of that, so the `write` of
 * its sockets is wrapped, to tell which attempts have sent something on a connection that is not HTTP.
 */
import { ambient, within } from "../ambient.js"
import { type CallContext, NO_CONTEXT } from "../context.js"
import { noteSent, numbers } from "./attemptRequests.js"
import { SqlSession, type Step } from "./sqlSession.js"

/** What is read of a socket of `node:net`. */
interface Socket {
  readonly bytesRead: number
  readonly connecting: boolean
  readonly destroyed: boolean
  readonly localPort?: number
  readonly writableLength: number
  readonly _httpMessage?: unknown
  readonly once: (event: "close" | "connect", listener: () => void) => void
}

/** The sockets of undici, until one is upgraded, as to a WebSocket. Those of `node:http` show what they are. */
export const httpSockets: WeakSet<object> = /* @__PURE__ */ new WeakSet()
const sessions = /* @__PURE__ */ new WeakMap<Socket, SqlSession>()
/** The open connections that have sent SQL, each with its `bytesRead` at its last write. */
const sqlSockets = /* @__PURE__ */ new Map<Socket, number>()
const OWN_TRAFFIC: CallContext = { ...NO_CONTEXT }
let isWatching = false

/** Leaves out HTTP and standard output. */
const isToWatch = (socket: Socket): boolean =>
  !(socket._httpMessage || socket.destroyed || "fd" in socket || httpSockets.has(socket))

const opensTunnel = (chunk: unknown): boolean => typeof chunk === "string" && /^CONNECT \S+ HTTP\//.test(chunk)

const numberWrite = (socket: Socket, chunk: unknown): ReadonlyArray<Step> => {
  const session = sessions.get(socket) ?? new SqlSession()
  sessions.set(socket, session)
  const steps = Buffer.isBuffer(chunk) ? session.stepsIn(chunk) : []
  if (!session.isSql || steps.includes("write") || steps.includes("commit")) numbers.sent = ++numbers.last
  if (steps.includes("write")) numbers.statement = numbers.last
  if (session.isSql) {
    if (!sqlSockets.has(socket)) socket.once("close", () => sqlSockets.delete(socket))
    sqlSockets.set(socket, socket.bytesRead)
  }
  return steps
}

/** Whether a connection awaits a reply to SQL, or is in a transaction. Only then can a driver be keeping a statement queued. */
export const isSqlBusy = (): boolean =>
  [...sqlSockets].some(([socket, read]) => socket.bytesRead === read || sessions.get(socket)?.isInTransaction)

const onWrite = (socket: Socket, chunk: unknown): void => {
  const context = ambient()
  if (context === OWN_TRAFFIC || opensTunnel(chunk) || (chunk as string | undefined)?.length === 0) return
  const steps = numberWrite(socket, chunk)
  const attempt = context.call
  if (attempt === undefined) return
  // A TLS socket has the port of the one that it wraps.
  const note = () => noteSent(attempt, socket.localPort ?? socket, steps)
  if (!socket.connecting) note()
  else if (socket.writableLength === 0) socket.once("connect", note)
}

/** A child process or a thread sends where no socket of this one shows it. */
export const noteSpawned = (child: object): void => {
  const attempt = ambient().call
  if (attempt !== undefined) noteSent(attempt, child, ["write"])
}

/** Sends the library's own commands, which are no writes of the work that a shared stage is nested in. */
export const unwatched = <A>(send: () => A): A => (isWatching ? within(OWN_TRAFFIC, send) : send())

/** Lasts for the life of the process. */
export const watchSockets = (): void => {
  isWatching = true
  const prototype: { write: (...args: Array<never>) => boolean } = process.getBuiltinModule("net").Socket.prototype
  const { write } = prototype
  prototype.write = function (this: Socket, ...args: Array<unknown>): boolean {
    if (isToWatch(this)) onWrite(this, args[0])
    return Reflect.apply(write, this, args) as boolean
  }
}
