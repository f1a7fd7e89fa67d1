/**
 * Keeps a breaker's circuits in step with those of the other instances. Each instance counts and trips by itself. It
 * posts its openings and closings to the store, and reads the others' in the background.
 */
import type { CircuitState } from "./circuit.js"
import { type Action, type BreakerSnapshot, MOST_OPENINGS } from "./sharedState.js"
import type { Cell, Circuits } from "./circuits.js"
import { StoreFailure } from "../../store/operation.js"
import type { Time } from "../../kernel/time.js"
import { postToBoard } from "./sharedStateOperation.js"
import type { Member, MemberSettings } from "../../store/member.js"

export interface SharingSettings extends MemberSettings {
  readonly syncEveryMillis: number
  readonly leaseMillis: number
}

/** An opening in the store, with the end of its break on this instance's clock. */
interface Known {
  readonly id: number
  readonly until: number
  readonly breaks: number
}

/** Ten years, which stands for a schedule's endless break. */
const LONGEST_BREAK_MICROS = 3.2e14

/** JSON spells any key, lone surrogates included, as text that survives UTF-8. */
export const circuitNameOf = (cell: Cell): string => JSON.stringify(cell.label ?? null)

export class SharedCircuits {
  /** Set from a failed operation until the next good one. */
  failure: StoreFailure | undefined
  /** The clock of the latest call, which is the one that the circuits run on. */
  time: Pick<Time, "now">

  readonly #circuits: Circuits
  /** At most `MOST_OPENINGS`, by label. */
  #openings = new Map<string | undefined, Known>()
  #version = 0
  /** The opening that each cell has last taken on. */
  #followed = new WeakMap<Cell, number>()
  /** Cells whose present break the store has not heard of. */
  readonly #unposted = new WeakSet<Cell>()
  /** Those of them whose opening is on its way there. */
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
    this.#circuits = circuits
    this.time = member
  }

  configure(settings: SharingSettings): void {
    if (settings.name !== this.settings.name) {
      this.#openings = new Map()
      this.#followed = new WeakMap()
    }
    // The whole board is read again, since `perKey` may have changed what of it applies.
    this.#version = -1
    this.settings = settings
    this.member.configure(settings)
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

  /** The opening whose probes a cell's calls must take turns for, or `undefined` if its break is only its own. */
  openingOf(cell: Cell): number | undefined {
    return this.#unposted.has(cell) ? undefined : this.#followed.get(cell)
  }

  /** Takes on the store's opening of a cell, unless the cell has already. */
  follow(cell: Cell, now: number): void {
    const opening = this.#openings.size === 0 ? undefined : this.#openings.get(cell.label)
    if (opening === undefined) return
    if (cell.circuit.isForced) return void this.#followed.delete(cell)
    if (this.#followed.get(cell) === opening.id) return
    this.#followed.set(cell, opening.id)
    this.#unposted.delete(cell)
    cell.resumeAfter(opening.breaks)
    if (opening.until > now || cell.circuit.lastState !== "half-open")
      this.#quietly(() => cell.circuit.open(opening.until))
  }

  /** Posts a change that this instance has made. A forced state stays in this instance. */
  changed(cell: Cell, from: CircuitState, to: CircuitState): void {
    if (this.#isFollowing || cell.circuit.isForced) return
    if (cell.label !== undefined && !this.#circuits.settings.perKey) return
    if (to === "open") return this.#postOpening(cell)
    if (to !== "closed") return
    const id = this.#followed.get(cell)
    this.#unposted.delete(cell)
    if (from === "open") this.#followed.delete(cell)
    else if (id !== undefined) this.post({ type: "close", circuit: circuitNameOf(cell), id })
  }

  /** The circuits have taken in the answer by the time that `done` is called. */
  post(action: Action, done?: (result: BreakerSnapshot | StoreFailure) => void): void {
    const { name } = this.settings
    const notice = { action, knownVersion: this.#version }
    this.member.send(postToBoard, { kind: "breaker", name, key: undefined }, notice, (result) => {
      const hadFailed = this.failure !== undefined
      this.failure = result instanceof StoreFailure ? result : undefined
      if (!(result instanceof StoreFailure) && name === this.settings.name) {
        const isNews = result.openings !== undefined && result.version !== this.#version
        if (isNews) this.#learn(result)
        if (isNews || hadFailed) this.#reconcile()
      }
      done?.(result)
    })
  }

  #postOpening(cell: Cell): void {
    const leftMicros = Math.ceil((cell.circuit.openUntil - this.time.now()) * 1000)
    const length = Math.min(Math.max(0, leftMicros), LONGEST_BREAK_MICROS)
    const id = this.#followed.get(cell) ?? 0
    this.#unposted.add(cell)
    this.#posting.add(cell)
    this.post({ type: "open", circuit: circuitNameOf(cell), id, length, breaks: cell.breaks }, () =>
      this.#posting.delete(cell)
    )
  }

  #learn({ openings = [], version }: BreakerSnapshot): void {
    const now = this.time.now()
    this.#version = version
    this.#openings = new Map(
      openings.map(({ breaks, circuit, id, left }) => [
        (JSON.parse(circuit) as string | null) ?? undefined,
        { id, breaks, until: now + left / 1000 }
      ])
    )
    for (const label of this.#openings.keys()) {
      if (label === undefined || this.#circuits.settings.perKey) this.follow(this.#circuits.cellFor(label, now), now)
    }
  }

  /** Settles the circuits that are open here and not in the store. */
  #reconcile(): void {
    const now = this.time.now()
    let room = MOST_OPENINGS - this.#openings.size
    for (const cell of this.#circuits.notClosed) {
      const { circuit } = cell
      if (circuit.isForced || (this.#openings.has(cell.label) && !this.#unposted.has(cell))) continue
      // No probe can have closed a circuit whose break is still on, so the store never heard of it, or has lost it.
      if (circuit.lastState === "open" && circuit.openUntil - now > this.settings.syncEveryMillis) {
        if (!this.#posting.has(cell) && (this.#openings.has(cell.label) || room-- > 0)) this.#postOpening(cell)
      } else if (this.openingOf(cell) !== undefined) {
        this.#followed.delete(cell)
        this.#quietly(() => circuit.close())
      }
    }
  }

  #quietly(change: () => void): void {
    this.#isFollowing = true
    change()
    this.#isFollowing = false
  }
}
