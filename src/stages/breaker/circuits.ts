/**
 * The circuits of one breaker: a common one, and one for each further origin or, with `perKey`, each key.
 */
import type * as Schedule from "effect/Schedule"
import { Circuit, type CircuitHost, type CircuitState } from "./circuit.js"
import { KeyTable } from "../../lib/keyTable.js"
import { detached, shortKey } from "../../lib/shortKey.js"
import { Tally, type TripSettings } from "./tripRule.js"
import type { Break, NextBreak } from "./breaks.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"

export interface BreakerSettings extends TripSettings {
  readonly slowAfterMillis: number | undefined
  readonly openFor: number | Schedule.Schedule<unknown>
  readonly probes: number
  readonly probeTimeoutMillis: number | undefined
  readonly perKey: boolean
  readonly maxKeys: number
}

export const DEFAULT_BREAK_MILLIS = 30_000
const SWEEP_MILLIS = 1000
const LEVELS: Readonly<Record<CircuitState, number>> = { closed: 0, "half-open": 1, open: 2 }

/** By then any schedule in use has reached its cap. */
const MOST_SKIPPED_BREAKS = 100

export const LONGEST_LABEL = 256

/** A key as changes name it. Clients choose a key's length, so a very long one is kept short. */
export const labelOf = (key: string): string => detached(key.length <= LONGEST_LABEL ? key : shortKey(key))

/** A circuit with what it counts. */
export class Cell implements CircuitHost {
  readonly tally: Tally
  readonly circuit: Circuit
  inFlight = 0
  /** A dropped cell may still be held by calls under way, and their results are then not reported. */
  isDropped = false
  /** How many breaks it has had in a row. */
  breaks = 0
  /** Calls in a row that have failed here, or `Infinity` before the first success. */
  failures = Infinity
  #lastBreak: Break | undefined

  constructor(
    readonly label: string | undefined,
    private readonly owner: Circuits
  ) {
    this.tally = new Tally(owner.currentSettings)
    this.circuit = new Circuit(this.tally, this)
  }

  probes(): number {
    return this.owner.settings.probes
  }

  breakMillis(isRepeat: boolean): number {
    const { openFor } = this.owner.settings
    this.breaks = isRepeat ? this.breaks + 1 : 1
    if (typeof openFor === "number") return openFor
    this.#lastBreak = this.owner.nextBreak(openFor, isRepeat ? this.#lastBreak : undefined)
    return this.#lastBreak.millis ?? DEFAULT_BREAK_MILLIS
  }

  /** Moves on in the schedule to where another instance stands. */
  resumeAfter(breaks: number): void {
    if (breaks < this.breaks) this.breaks = 0
    for (let steps = Math.min(breaks - this.breaks, MOST_SKIPPED_BREAKS); steps > 0; steps--)
      this.breakMillis(this.breaks > 0)
    this.breaks = breaks
  }

  onChange(from: CircuitState, to: CircuitState): void {
    if (!this.isDropped) this.owner.report(this, from, to)
  }
}

export class Circuits {
  readonly common: Cell
  readonly currentSettings = (): BreakerSettings => this.settings
  #byKey: KeyTable<Cell> | undefined
  /** Keys that an operator has forced. They stand outside the table, so that traffic cannot evict them. */
  readonly #forced = new Map<string, Cell>()
  readonly #notClosed = { open: new Set<Cell>(), "half-open": new Set<Cell>() }
  readonly #gauge: Update
  /** Set when a reload turns `perKey` on during a break, which then holds for every key until it is over. */
  #keysFollowCommon = false
  #lastSeenAt = 0
  #sweepAt = -Infinity

  constructor(
    public settings: BreakerSettings,
    readonly nextBreak: NextBreak,
    readonly reporter: Reporter,
    private readonly onChange: (cell: Cell, from: CircuitState, to: CircuitState) => void
  ) {
    this.common = new Cell(undefined, this)
    this.#gauge = reporter.gauge(gauges.breakerState, (now) => LEVELS[this.state(undefined, now)])
    this.#gauge(0)
  }

  get keys(): number {
    return (this.#byKey?.size ?? 0) + this.#forced.size
  }

  get notClosed(): ReadonlyArray<Cell> {
    return [...this.#notClosed["half-open"], ...this.#notClosed.open]
  }

  configure(settings: BreakerSettings): void {
    if (settings.perKey && !this.settings.perKey) this.#keysFollowCommon = this.common.circuit.lastState !== "closed"
    const stopsCountingKeys = this.settings.perKey && !settings.perKey
    this.settings = settings
    if (stopsCountingKeys) this.#dropKeys(true)
    else this.#byKey?.resize(settings.maxKeys, this.#lastSeenAt)
  }

  /** The cell that decides on a call, by the name of its dependency. */
  cellFor(key: string | undefined, now: number): Cell {
    if (key === undefined && !this.settings.perKey) return this.common
    this.#lastSeenAt = now
    // A key that nobody calls again would otherwise show as open for ever.
    if (now >= this.#sweepAt) this.#sweep(now)
    if (key === undefined) return this.common
    let cell = this.#overriding(key) ?? this.#byKey?.get(key)
    if (cell === undefined) this.#table().set(key, (cell = new Cell(labelOf(key), this)), now)
    return cell
  }

  /** Tells the table that a key's last call has ended, so that it may be the next to go. */
  noteQuiet(key: string | undefined): void {
    if (key !== undefined) this.#byKey?.peek(key)
  }

  /** The state of one key, or without one the worst of all. */
  state(key: string | undefined, now: number): CircuitState {
    if (key !== undefined && this.settings.perKey) {
      return (this.#overriding(key) ?? this.#byKey?.peek(key))?.circuit.state(now) ?? "closed"
    }
    this.#sweep(now)
    return this.#worst()
  }

  force(key: string | undefined, state: "open" | "closed"): void {
    if (key === undefined || !this.settings.perKey) {
      this.#dropKeys(state === "closed")
      return this.common.circuit.force(state)
    }
    let cell = this.#forced.get(key) ?? this.#byKey?.peek(key)
    this.#byKey?.delete(key)
    this.#forced.set(key, (cell ??= new Cell(labelOf(key), this)))
    cell.circuit.force(state)
  }

  release(key: string | undefined): void {
    const isForAll = key === undefined || !this.settings.perKey
    for (const each of isForAll ? this.#forced.keys() : [key]) {
      const cell = this.#forced.get(each)
      if (cell === undefined) continue
      cell.circuit.release()
      cell.isDropped = true
      this.#forced.delete(each)
    }
    if (isForAll) this.common.circuit.release()
  }

  report(cell: Cell, from: CircuitState, to: CircuitState): void {
    if (from !== "closed") this.#notClosed[from].delete(cell)
    if (to !== "closed") this.#notClosed[to].add(cell)
    else if (cell === this.common) this.#keysFollowCommon = false
    this.#gauge(LEVELS[this.#worst()])
    this.reporter.announce({ _tag: "BreakerChanged", from, to })
    // A key may be a credential, so it stays out of the log.
    const subject =
      cell.label === undefined ? "the breaker" : `the breaker of one ${this.settings.perKey ? "key" : "origin"}`
    const state = cell.circuit.isForced ? `forced ${to}` : to
    this.reporter.log(to === "open" ? "warning" : "info", `${subject} was ${from} and is now ${state}`)
    this.onChange(cell, from, to)
  }

  #overriding(key: string): Cell | undefined {
    const forced = this.#forced.size === 0 ? undefined : this.#forced.get(key)
    return forced ?? (this.common.circuit.isForced || this.#keysFollowCommon ? this.common : undefined)
  }

  #table(): KeyTable<Cell> {
    return (this.#byKey ??= new KeyTable<Cell>({
      maxKeys: this.settings.maxKeys,
      idleAt: (cell) => (cell.inFlight > 0 || cell.circuit.lastState !== "closed" ? Infinity : cell.tally.idleAt),
      onEvict: (cell, wasIdle) => {
        this.#drop(cell)
        if (!wasIdle) this.reporter.announce({ _tag: "KeyEvicted" })
      }
    }))
  }

  #worst(): CircuitState {
    return this.#notClosed.open.size > 0 ? "open" : this.#notClosed["half-open"].size > 0 ? "half-open" : "closed"
  }

  #sweep(now: number): void {
    this.#sweepAt = now + SWEEP_MILLIS
    for (const cell of this.notClosed) cell.circuit.state(now)
  }

  #drop(cell: Cell): void {
    cell.isDropped = true
    const state = cell.circuit.lastState
    if (state !== "closed" && this.#notClosed[state].delete(cell)) this.#gauge(LEVELS[this.#worst()])
  }

  #dropKeys(reportsClosing: boolean): void {
    for (const cell of [...(this.#byKey?.values() ?? []), ...this.#forced.values()]) {
      if (reportsClosing) {
        cell.circuit.release()
        cell.circuit.close()
      }
      this.#drop(cell)
    }
    this.#byKey = undefined
    this.#forced.clear()
  }
}
