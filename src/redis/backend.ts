/**
 * Runs operations on Redis. Those that arise together share a command, which costs both ends far less than one each.
 *
 * A command that was sent cannot be called back: a frozen server runs it when it thaws, and a client may resend it. So
 * each carries the instant, on Redis's clock, at which its caller gives up, and does nothing after that.
 */
import { type Backend, type Request, StoreFailure } from "../store/operation.js"
import type { Argument, Connection } from "./connection.js"
import { failureOf, failureOfKey, Rejection, replyCodeOf } from "./failure.js"
import { redisKeyOf } from "./keys.js"
import { type Script, scriptOf } from "./script.js"
import { Stagger } from "./stagger.js"

/** Few enough that Redis works on one command while this process prepares the next. */
const LARGEST_BATCH = 25
const CLOCK_SAMPLE_LIFE_MILLIS = 10_000
const NOT_CONNECTED = new StoreFailure("there is no connection")

interface Item {
  readonly request: Request
  readonly key: string
  /** On the scale of `performance.now()`. A server lives in real time, whatever `Clock` the caller runs on. */
  readonly giveUpAt: number
}

export class RedisBackend implements Backend {
  readonly #connection: Connection
  readonly #prefix: string
  /** The scripts that have been sent whole. */
  readonly #scripts = new Map<string, Script>()
  /** Requests that wait for the first connection. Those that have timed out are dropped as more arrive. */
  #early: Array<Request> | undefined = []
  #batch: Array<Item> = []
  readonly #stagger = new Stagger()
  #mayMixKeys: boolean
  /** Redis's clock less ours, from the recent reply that came back fastest. */
  #offsetMillis: number | undefined
  #offsetTakenAt = 0

  constructor(connection: Connection, prefix: string) {
    this.#connection = connection
    this.#prefix = prefix
    this.#mayMixKeys = !connection.isCluster
  }

  execute(request: Request): void {
    if (this.#connection.isReady()) {
      this.connectionChanged()
      this.#add(request)
    } else if (this.#early === undefined) request.settle(this.#connection.lastFailure?.() ?? NOT_CONNECTED)
    else {
      if (this.#early[this.#early.length >> 1]?.isSettled === true) {
        this.#early = this.#early.filter(({ isSettled }) => !isSettled)
      }
      this.#early.push(request)
    }
  }

  /** Lets the early requests go once there is a connection, or fails them if the server has refused one. */
  connectionChanged(): void {
    const early = this.#early
    if (early === undefined) return
    if (!this.#connection.isReady() && !(this.#connection.lastFailure?.() instanceof Rejection)) return
    this.#early = undefined
    for (const request of early) if (!request.isSettled) this.execute(request)
  }

  reconnect(): void {
    this.#connection.reconnect?.()
  }

  #add(request: Request): void {
    const key = redisKeyOf(this.#prefix, request.key)
    const first = this.#batch[0]
    const belongs = first?.request.operation === request.operation && (this.#mayMixKeys || first.key === key)
    if (first === undefined) queueMicrotask(this.#flush)
    else if (!belongs || this.#batch.length === LARGEST_BATCH) this.#flush()
    this.#batch.push({ request, key, giveUpAt: performance.now() + request.timeoutMillis })
  }

  readonly #flush = (): void => {
    const batch = this.#batch
    this.#batch = []
    this.#stagger.pass(batch.length === LARGEST_BATCH, () => void this.#send(batch, false))
  }

  async #send(batch: ReadonlyArray<Item>, isScriptLost: boolean): Promise<void> {
    const items = batch.filter(({ request }) => !request.isSettled)
    if (items.length === 0) return
    try {
      const replies = (await this.#evaluate(items, isScriptLost)) as Array<unknown>
      this.#noteClock(Number(replies[0]) / 1000)
      // It came too late, or Redis's clock has jumped. Nothing was applied, so whoever still waits may try again.
      if (replies.length === 1) return items.forEach(({ request }) => request.isSettled || this.#add(request))
      let index = 0
      for (const { request } of items) {
        const reply = replies[++index]
        request.settle(
          Array.isArray(reply) ? failureOfKey(String(reply[0])) : request.operation.decode(reply as Buffer)
        )
      }
    } catch (error) {
      const code = replyCodeOf(error)
      if (code === "NOSCRIPT" && !isScriptLost) return this.#send(items, true)
      // A proxy can look like one server and be a cluster.
      if (code === "CROSSSLOT" && items.some(({ key }) => key !== items[0]!.key)) {
        this.#mayMixKeys = false
        for (const { request } of items) this.#add(request)
      } else for (const { request } of items) request.settle(failureOf(error))
    }
  }

  #evaluate(items: ReadonlyArray<Item>, isScriptLost: boolean): Promise<unknown> {
    const { key, request } = items[0]!
    const { lua, parameters } = request.operation
    const known = this.#scripts.get(lua)
    const script = known ?? scriptOf(lua)
    if (known === undefined) this.#scripts.set(lua, script)
    const isWhole = known === undefined || isScriptLost
    const args: Array<Argument> = [isWhole ? script.source : script.sha, String(items.length)]
    let giveUpAt = Infinity
    for (const item of items) {
      args.push(item.key)
      giveUpAt = Math.min(giveUpAt, item.giveUpAt)
    }
    const notAfter = this.#offsetMillis === undefined ? 0 : Math.ceil((giveUpAt + this.#offsetMillis) * 1000)
    args.push(String(notAfter), String(parameters.length), ...parameters)
    for (const item of items) {
      for (const value of request.operation.encode(item.request.input)) {
        args.push(typeof value === "string" ? value : Buffer.from(value))
      }
    }
    return this.#connection.send(key, isWhole ? "eval" : "evalsha", args)
  }

  #noteClock(serverMillis: number): void {
    const now = performance.now()
    const offsetMillis = serverMillis - now
    if (offsetMillis < (this.#offsetMillis ?? -Infinity) && now - this.#offsetTakenAt < CLOCK_SAMPLE_LIFE_MILLIS) return
    this.#offsetMillis = offsetMillis
    this.#offsetTakenAt = now
  }
}
