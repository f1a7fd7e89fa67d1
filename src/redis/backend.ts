/**
 * Runs operations on Redis. Those that arise together share a command, which costs both ends far less than one each.
 *
 * A command that was sent cannot be called back: a frozen server runs it when it thaws, and a client may resend it. So
 * each carries the instant, on Redis's clock, at which its caller gives up, and does nothing after that.
 */
import slotOf from "cluster-key-slot"
import type { Argument } from "../compat/redisClient.js"
import { unwatched } from "../kernel/diagnosis/socketWatch.js"
import { type Backend, type Request, StoreFailure, type StoreKey } from "../store/operation.js"
import type { Connection } from "./connection.js"
import { failureOf, failureOfKey, Rejection, replyCodeOf } from "./failure.js"
import { redisKeyOf } from "./keys.js"
import { type Script, scriptOf } from "./script.js"
import { Stagger } from "./stagger.js"

/** Few enough that Redis works on one command while this process prepares the next. */
const LARGEST_BATCH = 25
const CLOCK_SAMPLE_LIFE_MILLIS = 10_000
/** Redis's shortest `timeout`. A socket that was unused for longer may have been closed without our knowing yet. */
const IDLE_MILLIS = 1000
const SHORTEST_VALID_MILLIS = 100
/** Node's `queueMicrotask` costs several times as much as a promise's `then`. */
const RESOLVED = Promise.resolve()
const NOT_BYTES = new StoreFailure("a reply could not be read", "node", "the client does not return replies as buffers")

interface Item {
  readonly request: Request
  readonly key: string
}

const isOutdated = ({ input, operation }: Request, unreadMillis: number): boolean =>
  unreadMillis > SHORTEST_VALID_MILLIS && unreadMillis > (operation.validMillis?.(input) ?? Infinity)

export class RedisBackend implements Backend {
  readonly hasUnixClock = true
  readonly #connection: Connection
  readonly #prefix: string
  /** The scripts that have been sent whole. */
  readonly #scripts = new Map<string, Script>()
  /** Requests that wait for a connection. Those that have timed out are dropped as more arrive. */
  #waiting: Array<Request> = []
  #hasBeenReady = false
  /** When the latest reply came, on the scale of `performance.now()`. A server lives in real time. */
  #heardAt = Infinity
  #batch: Array<Item> = []
  readonly #stagger = new Stagger()
  #mayMixKeys: boolean
  /** Redis's clock less ours, from the recent reply that came back fastest. */
  #offsetMillis: number | undefined
  #offsetTakenAt = 0

  constructor(connection: Connection, prefix: string) {
    this.#connection = connection
    this.#prefix = prefix
    this.#mayMixKeys = connection.driver().nodeOf === undefined
    connection.onChange = () => this.#resumeWaiting()
  }

  execute(request: Request): void {
    if (this.#connection.driver().isReady()) {
      this.#hasBeenReady = true
      if (this.#waiting.length > 0) this.#resumeWaiting()
      return this.#add(request)
    }
    // The first connection is waited for through failed attempts, since Redis may start after the app.
    const failure = this.#connection.failure()
    if (failure !== undefined && (this.#hasBeenReady || failure instanceof Rejection)) return request.settle(failure)
    if (this.#waiting[this.#waiting.length >> 1]?.isSettled === true) {
      this.#waiting = this.#waiting.filter(({ isSettled }) => !isSettled)
    }
    this.#waiting.push(request)
  }

  nodeOf(key: StoreKey): string | undefined {
    return this.#connection.driver().nodeOf?.(redisKeyOf(this.#prefix, key), slotOf)
  }

  reconnect(): void {
    this.#connection.reconnect?.()
  }

  #resumeWaiting(): void {
    const waiting = this.#waiting
    this.#waiting = []
    for (const request of waiting) if (!request.isSettled) this.execute(request)
  }

  #add(request: Request): void {
    const key = redisKeyOf(this.#prefix, request.key)
    const first = this.#batch[0]
    const belongs = first?.request.operation === request.operation && (this.#mayMixKeys || first.key === key)
    if (first === undefined) void RESOLVED.then(this.#flush)
    else if (!belongs || this.#batch.length === LARGEST_BATCH) this.#flush()
    this.#batch.push({ request, key })
  }

  readonly #flush = (): void => {
    const batch = this.#batch
    this.#batch = []
    this.#stagger.pass(batch.length === LARGEST_BATCH, () => void this.#send(batch, false))
  }

  async #send(batch: ReadonlyArray<Item>, isScriptLost: boolean): Promise<void> {
    const items = batch.filter(({ request }) => !request.isSettled)
    if (items.length === 0) return
    const sentAt = performance.now()
    const wasIdle = sentAt - this.#heardAt > IDLE_MILLIS
    try {
      const replies = (await this.#evaluate(items, isScriptLost, sentAt)) as Array<unknown>
      const serverMillis = Number(replies[0]) / 1000
      const heardAt = performance.now()
      const unreadMillis = heardAt - Math.max(sentAt, serverMillis - (this.#offsetMillis ?? -Infinity))
      this.#noteClock(serverMillis, heardAt)
      // It came too late, or Redis's clock has jumped. Nothing was applied, so whoever still waits may try again.
      if (replies.length === 1) return items.forEach(({ request }) => request.isSettled || this.#add(request))
      let index = 0
      for (const { request } of items) {
        const reply = replies[++index]
        if (isOutdated(request, unreadMillis)) this.#add(request)
        else if (reply instanceof Uint8Array) request.settle(request.operation.decode(reply))
        else request.settle(Array.isArray(reply) ? failureOfKey(String(reply[0])) : NOT_BYTES)
      }
    } catch (error) {
      const code = replyCodeOf(error)
      if (code === "NOSCRIPT" && !isScriptLost) return this.#send(items, true)
      // A proxy can look like one server and be a cluster.
      const isCrossSlot = code === "CROSSSLOT" && items.some(({ key }) => key !== items[0]!.key)
      if (isCrossSlot) this.#mayMixKeys = false
      const failure = failureOf(error)
      const wasStaleSocket = wasIdle && !(failure instanceof Rejection)
      if (wasStaleSocket) this.#heardAt = Infinity
      for (const { request } of items) {
        if (isCrossSlot || wasStaleSocket) this.execute(request)
        else request.settle(failure)
      }
    }
  }

  #evaluate(items: ReadonlyArray<Item>, isScriptLost: boolean, sentAt: number): Promise<unknown> {
    const { key, request } = items[0]!
    const { lua, parameters } = request.operation
    const known = this.#scripts.get(lua)
    const script = known ?? scriptOf(lua)
    if (known === undefined) this.#scripts.set(lua, script)
    const isWhole = known === undefined || isScriptLost
    const args: Array<Argument> = [isWhole ? script.source : script.sha, String(items.length)]
    let millisLeft = Infinity
    for (const item of items) {
      args.push(item.key)
      millisLeft = Math.min(millisLeft, item.request.millisLeft())
    }
    const serverMillis = this.#offsetMillis === undefined ? Date.now() : sentAt + this.#offsetMillis
    const notAfter = this.#offsetMillis === undefined ? 0 : Math.ceil((serverMillis + millisLeft) * 1000)
    args.push(String(notAfter), parameters)
    for (const item of items) {
      for (const value of request.operation.encode(item.request.input, serverMillis * 1000)) {
        args.push(typeof value === "string" ? value : Buffer.from(value))
      }
    }
    return unwatched(() => this.#connection.driver().send(key, isWhole ? "eval" : "evalsha", args))
  }

  #noteClock(serverMillis: number, now: number): void {
    this.#heardAt = now
    const offsetMillis = serverMillis - now
    if (offsetMillis < (this.#offsetMillis ?? -Infinity) && now - this.#offsetTakenAt < CLOCK_SAMPLE_LIFE_MILLIS) return
    this.#offsetMillis = offsetMillis
    this.#offsetTakenAt = now
  }
}
