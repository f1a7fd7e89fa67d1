/**
 * Keeps a balancer's pool in step with its list or stream, and each endpoint's resources open for as long as a call
 * may use them.
 */
import * as Cause from "effect/Cause"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import * as FiberId from "effect/FiberId"
import * as MutableHashMap from "effect/MutableHashMap"
import * as Option from "effect/Option"
import * as Random from "effect/Random"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import { interrupt } from "../../compat/fiber.js"
import type { EndpointPool } from "./endpointPool.js"
import type { Member, Placement } from "./member.js"
import { forkBackground, idle } from "../../kernel/background.js"
import type { Reporter } from "../../kernel/reporter.js"
import { sleep, type Time } from "../../kernel/time.js"

/** A change to a balancer's endpoints. */
export interface Change<out Address> {
  readonly _tag: "Insert" | "Remove"
  readonly endpoint: Address
}

/** An endpoint that calls can use. */
export interface Opened<Endpoint> {
  readonly endpoint: Endpoint
  readonly label: string
  /** Set once it is removed, for its last call to run. */
  release: (() => void) | undefined
}

interface Entry<Endpoint> {
  readonly label: string
  readonly placement: Placement
  member: Member<Opened<Endpoint>> | undefined
  /** Holds the endpoint's resources until it is interrupted. */
  holder: Fiber.RuntimeFiber<unknown, unknown> | undefined
}

export interface Source<Address, Endpoint, R> {
  readonly key: ((address: Address) => string) | undefined
  readonly acquire: ((address: Address) => Effect.Effect<Endpoint, unknown, R>) | undefined
  /** It throws for an endpoint that the options cannot place. `name` is its text, if it has one. */
  readonly placementOf: (address: Address, label: string, name: string | undefined) => Placement
  readonly maxWaitMillis: number
}

const FIRST_REOPEN_MILLIS = 500
const LONGEST_REOPEN_MILLIS = 30_000

const describe = (cause: Cause.Cause<unknown>): string => String(Cause.squash(cause))

export class Membership<Address, Endpoint, R> {
  /** One entry for each endpoint that the source has inserted and not removed. */
  readonly #entries = MutableHashMap.empty<unknown, Entry<Endpoint>>()
  /** The stream before its first endpoint, and entries in their first `acquire`. */
  readonly #awaited = new Set<object>()
  #awaitedUntil = -Infinity
  #changed = Deferred.unsafeMake<void>(FiberId.none)
  #inserted = 0

  constructor(
    private readonly pool: EndpointPool<Opened<Endpoint>>,
    private readonly source: Source<Address, Endpoint, R>,
    private readonly reporter: Reporter,
    private readonly time: Time
  ) {}

  /** The labels of endpoints whose resources are not open yet. */
  get opening(): ReadonlyArray<string> {
    return [...MutableHashMap.values(this.#entries)].flatMap(({ label, member }) =>
      member === undefined ? [label] : []
    )
  }

  /** A wait for a change, if there is no endpoint but one is expected soon. */
  arrival(): Effect.Effect<void> | undefined {
    if (this.pool.members.length > 0 || this.#awaited.size === 0) return undefined
    const leftMillis = this.#awaitedUntil - this.time.now()
    return leftMillis > 0
      ? Effect.raceFirst(
          Effect.interruptible(Deferred.await(this.#changed)),
          Effect.interruptible(sleep(Math.ceil(leftMillis)))
        )
      : undefined
  }

  follow<R2>(changes: Stream.Stream<Change<Address>, unknown, R2>): Effect.Effect<void, never, R | R2 | Scope.Scope> {
    this.#expect(this)
    return Stream.runForEachChunk(changes, (chunk) => this.apply(chunk, true)).pipe(
      Effect.catchAllCause((cause) =>
        Effect.sync(() => {
          if (Cause.isInterruptedOnly(cause)) return
          this.reporter.log("warning", `the source of endpoints failed, so they stay as they are: ${describe(cause)}`)
        })
      ),
      Effect.ensuring(Effect.sync(() => this.#settle(this))),
      forkBackground,
      Effect.asVoid
    )
  }

  /** One bad endpoint of a stream is left out, so that the stream goes on. In a list it is a defect. */
  apply(changes: Iterable<Change<Address>>, skipsBad = false): Effect.Effect<void, never, R | Scope.Scope> {
    const skip = (defect: unknown) =>
      Effect.sync(() => this.reporter.log("warning", `an endpoint is left out: ${String(defect)}`))
    return Effect.gen(this, function* () {
      for (const { _tag, endpoint: address } of changes) {
        const key = this.source.key === undefined ? address : this.source.key(address)
        const known = Option.getOrUndefined(MutableHashMap.get(this.#entries, key))
        const insert = Effect.suspend(() => this.#insert(key, address))
        if (_tag === "Insert" && known === undefined) yield* skipsBad ? Effect.catchAllDefect(insert, skip) : insert
        else if (_tag === "Remove" && known !== undefined) this.#remove(key, known)
      }
      if (this.#inserted > 0) this.#settle(this)
    })
  }

  #insert(key: unknown, address: Address): Effect.Effect<unknown, never, R | Scope.Scope> {
    this.#inserted++
    const name = typeof key === "string" || typeof key === "number" || key instanceof URL ? String(key) : undefined
    // Labels reach logs, so they hold neither a URL's credentials nor an object's fields.
    const label = name?.replace(/\/\/[^/]*@/, "//") ?? `#${this.#inserted}`
    const placement = this.source.placementOf(address, label, name)
    const entry: Entry<Endpoint> = { label, placement, member: undefined, holder: undefined }
    MutableHashMap.set(this.#entries, key, entry)
    const { acquire } = this.source
    if (acquire === undefined) return Effect.sync(() => this.#admit(entry, address as unknown as Endpoint))
    this.#expect(entry)
    const isWanted = () => Option.getOrUndefined(MutableHashMap.get(this.#entries, key)) === entry
    // When the balancer's scope closes, later calls must not meet an endpoint whose resources are gone.
    const forget = Effect.ensuring(Effect.sync(() => isWanted() && this.#remove(key, entry)))
    const hold = Effect.suspend(() => acquire(address)).pipe(
      Effect.flatMap((endpoint) => {
        if (isWanted()) this.#admit(entry, endpoint)
        this.#settle(entry)
        return forget(idle)
      }),
      Effect.scoped
    )
    return Effect.map(forkBackground(forget(this.#keepTrying(entry, hold))), (fiber) => (entry.holder = fiber))
  }

  /** One endpoint that is down must not keep the others from serving, so it is tried again in the background. */
  #keepTrying<R2>(entry: Entry<Endpoint>, hold: Effect.Effect<never, unknown, R2>): Effect.Effect<never, never, R2> {
    return Effect.gen(this, function* () {
      for (let failures = 0; ; failures++) {
        const cause = yield* Effect.cause(hold)
        if (failures === 0) {
          this.reporter.log("warning", `could not open endpoint ${entry.label}, and keeps trying: ${describe(cause)}`)
        }
        this.#settle(entry)
        const ceilingMillis = Math.min(LONGEST_REOPEN_MILLIS, FIRST_REOPEN_MILLIS * 2 ** failures)
        yield* sleep(yield* Random.nextRange(ceilingMillis / 2, ceilingMillis))
      }
    })
  }

  #admit(entry: Entry<Endpoint>, endpoint: Endpoint): void {
    entry.member = this.pool.add({ endpoint, label: entry.label, release: undefined }, entry.placement)
  }

  #remove(key: unknown, entry: Entry<Endpoint>): void {
    const { holder, member } = entry
    MutableHashMap.remove(this.#entries, key)
    this.#settle(entry)
    const release = () => holder && interrupt(holder)
    if (member !== undefined) this.pool.remove(member, this.time.now())
    if (member !== undefined && member.pending > 0) member.value.release = release
    else release()
  }

  #expect(what: object): void {
    this.#awaited.add(what)
    this.#awaitedUntil = this.time.now() + this.source.maxWaitMillis
  }

  #settle(what: object): void {
    const hasChanged = this.#awaited.delete(what) || this.pool.members.length > 0
    if (!hasChanged) return
    const changed = this.#changed
    this.#changed = Deferred.unsafeMake(FiberId.none)
    Deferred.unsafeDone(changed, Exit.void)
  }
}
