/**
 * Work may write to a database or a broker before the step that fails. Node publishes nothing of that, so the `write` and
 * `end` of its sockets are wrapped, to tell which attempts have sent something on a connection that is not HTTP.
 */
import { ambient, within } from "../ambient.js"
import { type CallContext, NO_CONTEXT } from "../context.js"
import { noteSent, noteStatement } from "./attemptConnection.js"
import { numbers } from "./attemptRequests.js"
import { type Http2Stream, watchHttp2 } from "./http2Watch.js"
import { SqlSession } from "./sqlSession.js"
import { watchStreams } from "./streamWatch.js"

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

const hasBytes = (chunk: unknown): boolean =>
  typeof chunk === "string" ? chunk !== "" : ArrayBuffer.isView(chunk) && chunk.byteLength > 0

const opensTunnel = (chunk: unknown): boolean => typeof chunk === "string" && /^CONNECT \S+ HTTP\//.test(chunk)

/**
 * Whether a connection awaits a reply to SQL, or is in a transaction, so that a driver may be keeping a statement queued.
 * A pool that is still connecting, or whose clients are held idle, does not show.
 */
export const isSqlBusy = (): boolean =>
  [...sqlSockets].some(([socket, read]) => socket.bytesRead === read || sessions.get(socket)?.isInTransaction)

const onWrite = (socket: Socket, chunk: unknown): void => {
  const context = ambient()
  if (context === OWN_TRAFFIC || opensTunnel(chunk)) return
  const session = sessions.get(socket) ?? new SqlSession()
  sessions.set(socket, session)
  const steps = Buffer.isBuffer(chunk) ? session.stepsIn(chunk) : []
  // A TLS socket has the port of the one that it wraps.
  const note = () => context.call && noteSent(context.call, socket.localPort ?? socket, steps)
  if (!socket.connecting) note()
  else if (socket.writableLength === 0) socket.once("connect", note)
  // It is numbered only now, or the attempt would take its own write for one that was made elsewhere.
  if (!session.isSql || steps.includes("write") || steps.includes("commit")) {
    numbers.sentBefore = numbers.sent
    numbers.sent = ++numbers.last
  }
  if (steps.includes("write")) {
    numbers.statement = numbers.last
    noteStatement(session, context.call)
  }
  if (!session.isSql) return
  if (!sqlSockets.has(socket)) socket.once("close", () => sqlSockets.delete(socket))
  sqlSockets.set(socket, socket.bytesRead)
}

/** A child process or a thread sends where no socket of this one shows it. */
export const noteSpawned = (child: object): void => {
  const attempt = ambient().call
  if (attempt !== undefined) noteSent(attempt, child, ["write"])
}

/** Sends the library's own commands, which are no writes of the work that a shared stage is nested in. */
export const unwatched = <A>(send: () => A): A => (isWatching ? within(OWN_TRAFFIC, send) : send())

/** Begins once, for the life of the process. The sockets of `node:http2` show no writes, so its requests are passed on. */
export const watchSockets = (onHttp2Request: (stream: Http2Stream) => void): void => {
  if (isWatching) return
  isWatching = true
  watchHttp2(onHttp2Request)
  watchStreams()
  const prototype: Record<"write" | "end", (...args: Array<never>) => unknown> =
    process.getBuiltinModule("net").Socket.prototype
  for (const name of ["write", "end"] as const) {
    const send = prototype[name]
    prototype[name] = function (this: Socket, ...args: Array<unknown>): unknown {
      if (isToWatch(this) && hasBytes(args[0])) onWrite(this, args[0])
      return Reflect.apply(send, this, args)
    }
  }
}
