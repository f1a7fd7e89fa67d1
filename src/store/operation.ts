/**
 * What a shared stage asks of a store. A store knows no algorithm: an operation brings its own, once in TypeScript for
 * the embedded store and once in Lua for Redis. It works on one key, so it is atomic on a cluster too.
 */

/** One key's state in the embedded store. Times are microseconds on the store's clock. */
export interface Cell {
  /** `undefined` for a key that is new or has expired. */
  value: unknown
  /** An operation that writes must set it. */
  expiresAt: number
  /** Set by an operation whose state must outlast a flood of other keys. */
  isSpared?: boolean
}

export interface Operation<Input, Output> {
  inMemory(cell: Cell, input: Input, now: number): Output
  /**
   * Defines `local function apply(key, ...)`, which is given the encoded input, returns a string, and leaves its key
   * with an expiry. It can read `now`, in microseconds, and `parameters`.
   */
  readonly lua: string
  /** Words that are the same for every input. They go as one argument, since each costs both ends time. */
  readonly parameters: string
  /** The same number of values for every input. `now` is about the time that the script will read. */
  encode(input: Input, now: number): ReadonlyArray<string | Uint8Array>
  /** It gets the bytes of Lua's string, so `struct.pack` can return numbers exactly. */
  decode(reply: Uint8Array): Output
  /** How long an answer holds. One that a pause of this process has left unread for longer is asked for again. */
  validMillis?(input: Input): number
}

export type Kind = "rate" | "concurrency" | "budget" | "breaker"

/** `name` and `key` may be any text. */
export interface StoreKey {
  readonly kind: Kind
  readonly name: string
  readonly key: string | undefined
}

/** Why an operation has no result. It may still have been applied. */
export class StoreFailure {
  constructor(
    /** Safe to log: it quotes neither the server nor the client, whose messages can hold a password. */
    readonly reason: string,
    /** Whether it affects all the keys of a server, or one key. */
    readonly extent: "node" | "key" = "node",
    /** What a person has to mend, if waiting will not help. */
    readonly misconfiguration?: string | undefined
  ) {}
}

/** The defect of a store or a stage that is built on a client or an account that cannot serve it. */
export class UnusableStore extends Error {
  override readonly name = "UnusableStore"
  constructor(why: string | StoreFailure, cause?: unknown) {
    const text = typeof why === "string" ? why : `${why.misconfiguration} (${why.reason})`
    super(`the shared store cannot be used: ${text}`, cause === undefined ? undefined : { cause })
  }
}

export interface Request<Input = unknown, Output = unknown> {
  readonly operation: Operation<Input, Output>
  readonly key: StoreKey
  readonly input: Input
  /** The caller's monotonic milliseconds. */
  readonly now: number
  /** How much longer its caller will wait. */
  millisLeft(): number
  /** Once it is, nobody waits for the result, and the operation must not be sent. */
  readonly isSettled: boolean
  settle(result: Output | StoreFailure): void
}

export interface Backend {
  /** Whether it is in this process, where asking costs no more than remembering an answer. */
  readonly isEmbedded?: boolean
  /** Whether its operations' time counts from 1970. Otherwise it is the caller's monotonic time. */
  readonly hasUnixClock?: boolean
  /** It never throws. It may settle the request at once, later, or never. */
  execute(request: Request): void
  /** The server that holds a key, where there are several. Each has its own outages. */
  nodeOf?(key: StoreKey): string | undefined
  /** Drops a connection that stays useless, if the store can make another. */
  reconnect?(): void
}

/** Succeeds if the server that holds the key accepts writes, and changes nothing. */
export const probe: Operation<undefined, undefined> = {
  inMemory: () => undefined,
  lua: `
local function apply(key)
  if redis.call("SET", key, "", "NX") then redis.call("DEL", key) end
  return ""
end`,
  parameters: "",
  encode: () => [],
  decode: () => undefined
}
