/**
 * Keeps a breaker's circuits in step with those of the other instances. Each instance counts and trips by itself. It
 * tells the store when a circuit opens or closes, and reads the others' changes in the background.
 *
 * One instance with a broken network would trip again after every break, and keep the others shut for good. So if a break
 * follows soon after one in which an instance saw no failure, that instance stays closed until it trips by itself.
 */
import type { CircuitState } from "./circuit.js"
import { type Action, type BreakerSnapshot, MAX_OPEN_CIRCUITS } from "./sharedState.js"
import type { BreakerSettings, Cell, Circuits } from "./circuits.js"
import { StoreFailure } from "../../store/operation.js"
import type { Time } from "../../kernel/time.js"
import { updateBreaker } from "./sharedStateOperation.js"
import type { Member } from "../../store/member.js"
import type { MemberSettings } from "../../store/options.js"

export interface SharingSettings extends MemberSettings {
  readonly syncEveryMillis: number
  readonly leaseMillis: number
}

/** A break in the store, with its end on this instance's clock. */
interface SharedBreak {
  readonly id: number
  readonly until: number
  readonly breaks: number
}

/** One failure may be chance. */
const FEW_FAILURES = 2
/** Ten years, which stands for a schedule's endless break. */
const LONGEST_BREAK_MICROS = 3.2e14

export class SharedCircuits {
  /** Set from a failed operation until the next good one. */
  failure: StoreFailure | undefined
  /** The clock of the latest call, which is the one that the circuits run on. */
  time: Pick<Time, "now">

  readonly #circuits: Circuits
  /** At most `MAX_OPEN_CIRCUITS`, by label. */
  #openCircuits = new Map<string | undefined, SharedBreak>()
  #version = 0
  /** The origin that the common circuit serves. The store needs it, since instances meet origins in different orders. */
  #firstOrigin: string | undefined
  /** The id of the shared break that each cell has last joined. */
  #followed = new WeakMap<Cell, number>()
  /** For a cell that has joined a break with no failure of its own: until when a new one is doubted, and for how long. */
  readonly #doubts = new WeakMap<Cell, { until: number; readonly millis: number }>()
  /** Cells whose present break the store has not heard of. */
  readonly #unposted = new WeakSet<Cell>()
  /** Cells whose break is being sent to the store. */
  readonly #posting = new WeakSet<Cell>()
  #isFollowing = false
  #isReading = false
  /** The embedded store answers at once, so calls read it and no timer is needed. Any other is read on a timer. */
  #isPolling = false

  constructor(
    readonly member: Member,
    public settings: SharingSettings,
    circuits: Circuits
  ) {
    member.require("breaker")
    this.#circuits = circuits
    this.time = member
  }

  configure(settings: SharingSettings, local: BreakerSettings): void {
    // The keys that a reload drops stay open for the other instances.
    this.#withoutPosting(() => this.#circuits.configure(local))
    if (settings.name !== this.settings.name) {
      this.#openCircuits = new Map()
      this.#followed = new WeakMap()
    }
    // The whole record is read again, since `perKey` may have changed what of it applies.
    this.#version = -1
    this.settings = settings
    this.member.configure(settings)
  }

  /** Gives the common circuit the first origin that is called. A break that it is in goes on under that name. */
  nameCommon(origin: string | undefined): void {
    if (origin === undefined || this.#firstOrigin !== undefined) return
    this.#firstOrigin = origin
    this.#reconcile()
  }

  /** JSON spells any key, lone surrogates included, as text that survives UTF-8. */
  circuitNameOf(cell: Cell): string {
    return JSON.stringify(this.#labelOf(cell) ?? null)
  }

  #labelOf(cell: Cell): string | undefined {
    return cell.label ?? this.#firstOrigin
  }

  /** Brings what is known up to date if that takes no time. */
  refresh(): void {
    if (!this.#isPolling) this.read()
  }

  read(done?: () => void): void {
    if (this.#isReading || (this.failure !== undefined && !this.member.isStoreAvailable)) return done?.()
    this.#isReading = true
    this.post({ type: "read" }, () => {
      this.#isReading = false
      done?.()
    })
    if (this.#isPolling || (!this.#isReading && this.failure === undefined)) return
    this.#isPolling = true
    SharedCircuits.#poll(new WeakRef(this))
  }

  /** The timer holds the breaker weakly, so that one that is no longer used stops reading. */
  static #poll(reference: WeakRef<SharedCircuits>): void {
    const shared = reference.deref()
    if (shared === undefined || shared.member.isStoreClosed) return
    shared.member.setIdleTimer(shared.settings.syncEveryMillis, SharedCircuits.#tick.bind(undefined, reference))
  }

  static #tick(this: void, reference: WeakRef<SharedCircuits>): void {
    reference.deref()?.read()
    SharedCircuits.#poll(reference)
  }

  /** The id of the cell's break in the store, for which probes take turns. It is `undefined` if the break is local. */
  breakIdOf(cell: Cell): number | undefined {
    return this.#unposted.has(cell) ? undefined : this.#followed.get(cell)
  }

  /** Joins the store's break of a cell, unless the cell has already. */
  follow(cell: Cell, now: number): void {
    const shared = this.#openCircuits.size === 0 ? undefined : this.#openCircuits.get(this.#labelOf(cell))
    if (shared === undefined) return
    if (cell.circuit.isForced) return void this.#followed.delete(cell)
    if (this.#followed.get(cell) === shared.id) return
    if (this.#isDoubted(cell, shared, now)) return
    this.#followed.set(cell, shared.id)
    this.#unposted.delete(cell)
    cell.resumeAfter(shared.breaks)
    if (shared.until > now || cell.circuit.lastState !== "half-open")
      this.#withoutPosting(() => cell.circuit.open(shared.until))
  }

  #isDoubted(cell: Cell, shared: SharedBreak, now: number): boolean {
    const doubt = this.#doubts.get(cell)
    const isClosed = cell.circuit.lastState === "closed"
    if (isClosed && doubt !== undefined && now < doubt.until) {
      doubt.until = Math.max(doubt.until, shared.until + doubt.millis)
      return true
    }
    if (cell.failures >= FEW_FAILURES) this.#doubts.delete(cell)
    else if (isClosed) this.#doubts.set(cell, { until: -Infinity, millis: shared.until - now })
    return false
  }

  /** Posts a change that this instance has made. A forced state stays in this instance. */
  changed(cell: Cell, from: CircuitState, to: CircuitState): void {
    const doubt = to === "closed" ? this.#doubts.get(cell) : undefined
    if (doubt !== undefined) doubt.until = this.time.now() + doubt.millis
    if (this.#isFollowing || cell.circuit.isForced) return
    if (to === "open") {
      this.#doubts.delete(cell)
      return this.#postBreak(cell)
    }
    if (to !== "closed") return
    const id = this.#followed.get(cell)
    this.#unposted.delete(cell)
    if (from === "open") this.#followed.delete(cell)
    else if (id !== undefined) this.post({ type: "close", circuit: this.circuitNameOf(cell), id })
  }

  /** The circuits have taken in the answer by the time that `done` is called. */
  post(action: Action, done?: (result: BreakerSnapshot | StoreFailure) => void): void {
    const { name } = this.settings
    const update = { action, knownVersion: this.#version }
    this.member.send(updateBreaker, { kind: "breaker", name, key: undefined }, update, (result) => {
      const hadFailed = this.failure !== undefined
      this.failure = result instanceof StoreFailure ? result : undefined
      if (!(result instanceof StoreFailure) && name === this.settings.name) {
        const isNews = result.openCircuits !== undefined && result.version !== this.#version
        if (isNews) this.#learn(result)
        if (isNews || hadFailed) this.#reconcile()
      }
      done?.(result)
    })
  }

  #postBreak(cell: Cell): void {
    const leftMicros = Math.ceil((cell.circuit.openUntil - this.time.now()) * 1000)
    const length = Math.min(Math.max(0, leftMicros), LONGEST_BREAK_MICROS)
    const id = this.#followed.get(cell) ?? 0
    this.#unposted.add(cell)
    this.#posting.add(cell)
    this.post({ type: "open", circuit: this.circuitNameOf(cell), id, length, breaks: cell.breaks }, () =>
      this.#posting.delete(cell)
    )
  }

  #learn({ openCircuits = [], version }: BreakerSnapshot): void {
    const now = this.time.now()
    this.#version = version
    this.#openCircuits = new Map(
      openCircuits.map(({ breaks, circuit, id, left }) => [
        (JSON.parse(circuit) as string | null) ?? undefined,
        { id, breaks, until: now + left / 1000 }
      ])
    )
    const { common, notClosed, settings } = this.#circuits
    for (const cell of [common, ...notClosed]) this.follow(cell, now)
    // The break of another origin is joined when that origin is called.
    for (const label of settings.perKey ? this.#openCircuits.keys() : []) {
      if (label !== this.#firstOrigin) this.follow(this.#circuits.cellFor(label, now), now)
    }
  }

  /** Settles the circuits that are open here and not in the store. */
  #reconcile(): void {
    const now = this.time.now()
    let room = MAX_OPEN_CIRCUITS - this.#openCircuits.size
    for (const cell of this.#circuits.notClosed) {
      const { circuit } = cell
      const isInStore = this.#openCircuits.has(this.#labelOf(cell))
      if (circuit.isForced || (isInStore && !this.#unposted.has(cell))) continue
      // No probe can have closed a circuit whose break is still on, so the store never heard of it, or has lost it.
      if (circuit.lastState === "open" && circuit.openUntil - now > this.settings.syncEveryMillis) {
        if (!this.#posting.has(cell) && (isInStore || room-- > 0)) this.#postBreak(cell)
      } else if (this.breakIdOf(cell) !== undefined) {
        this.#followed.delete(cell)
        this.#withoutPosting(() => circuit.close())
      }
    }
  }

  #withoutPosting(change: () => void): void {
    this.#isFollowing = true
    change()
    this.#isFollowing = false
  }
}
