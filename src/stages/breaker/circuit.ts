/**
 * A breaker's state machine. A `TripRule` decides when it opens, and the host for how long.
 *
 * No timer runs: the state moves on when a method is given the time. Each change begins a generation, and a result counts only
 * in the generation that admitted it, so a late one cannot change a newer state.
 */
export type CircuitState = "closed" | "half-open" | "open"

/** What a call showed. */
export interface Sample {
  readonly failed: boolean
  readonly slow: boolean
}

export interface TripRule {
  /** Notes a result, and says whether the circuit must open. */
  record(now: number, sample: Sample): boolean
  reset(): void
}

export interface CircuitHost {
  /** How many probes must pass. No more than that run at once. */
  probes(): number
  /** The length of a break that begins. `isRepeat` if the circuit has not closed since the last one. */
  breakMillis(isRepeat: boolean): number
  onChange(from: CircuitState, to: CircuitState): void
}

/** A half-open circuit closes once so many probes have ended without a verdict while others were refused. */
const MOST_ABANDONED = 5

export interface Permit {
  readonly generation: number
  /** For a probe: the instant from which it counts as failed. `Infinity` while that is not yet known. */
  readonly overdueAt?: () => number
}

export class Circuit {
  readonly #rule: TripRule
  readonly #host: CircuitHost
  /** At most `host.probes()`. It is made when first needed, since most keys never trip. */
  #probes: Set<Permit> | undefined
  #passed = 0
  #abandoned = 0
  /** Whether a call has been refused since a probe was last abandoned. */
  #hasRefused = false
  #state: CircuitState = "closed"
  #isForced = false
  #openUntil = 0
  /** All calls that a closed circuit admits share one. */
  #permit: Permit = { generation: 0 }

  constructor(rule: TripRule, host: CircuitHost) {
    this.#rule = rule
    this.#host = host
  }

  get isForced(): boolean {
    return this.#isForced
  }

  /** The state at the last reading, which may be out of date. */
  get lastState(): CircuitState {
    return this.#state
  }

  /** A permit of the present generation. Its result counts only if the circuit is closed. */
  get permit(): Permit {
    return this.#permit
  }

  /** When the latest break ends. */
  get openUntil(): number {
    return this.#openUntil
  }

  /** Whether the state is still the one that gave out a permit. */
  isCurrent(permit: Permit): boolean {
    return permit.generation === this.#permit.generation
  }

  state(now: number): CircuitState {
    if (this.#state === "half-open") {
      let overdueAt = Infinity
      for (const probe of this.#probes ?? []) overdueAt = Math.min(overdueAt, probe.overdueAt!())
      if (overdueAt <= now) this.#trip(overdueAt)
      // A reload can lower the number of probes to what has already passed.
      else if (this.#passed >= this.#host.probes()) this.close()
    }
    if (this.#state === "open" && now >= this.#openUntil) this.#enter("half-open")
    return this.#state
  }

  /** What is left of the break, or `undefined` if no break with a known end is under way. */
  retryAfterMillis(now: number): number | undefined {
    return this.state(now) === "open" && this.#openUntil !== Infinity ? this.#openUntil - now : undefined
  }

  /** A permit, which must be settled, or `undefined` for a refusal. `overdueAt` is for a call that becomes a probe. */
  admit(now: number, overdueAt: () => number): Permit | undefined {
    const state = this.state(now)
    if (state === "closed") return this.#permit
    if (state === "open") return undefined
    const probes = (this.#probes ??= new Set())
    if (probes.size + this.#passed >= this.#host.probes()) return void (this.#hasRefused = true)
    const permit = { generation: this.#permit.generation, overdueAt }
    probes.add(permit)
    return permit
  }

  /**
   * Notes a probe that ends without a verdict. Under `Effect.all`, or in nested calls, the refusal of one call ends the
   * probe beside it, so none would ever pass. Callers that cannot open a circuit must not keep it open either.
   */
  abandon(permit: Permit): void {
    if (!this.#hasRefused || !this.isCurrent(permit)) return
    this.#hasRefused = false
    if (++this.#abandoned === MOST_ABANDONED) this.close()
  }

  /** Ends a call. Without a sample it says nothing, and a probe only gives up its place. */
  settle(permit: Permit, now: number, sample: Sample | undefined): void {
    const state = this.state(now)
    if (!this.isCurrent(permit) || this.#isForced) return
    if (state === "closed") {
      if (sample !== undefined && this.#rule.record(now, sample)) this.#trip(now)
    } else if (this.#probes?.delete(permit) === true && sample !== undefined) {
      if (sample.failed || sample.slow) this.#trip(now)
      else if (++this.#passed >= this.#host.probes()) this.close()
    }
  }

  /** Opens until an instant, whatever the rule says. A forced circuit stays as it is. */
  open(until: number): void {
    if (this.#isForced) return
    this.#openUntil = until
    this.#enter("open")
  }

  /** Closes with nothing counted. A forced circuit stays as it is. */
  close(): void {
    if (!this.#isForced) this.#enter("closed")
  }

  /** Holds a state until `release`. */
  force(state: "open" | "closed"): void {
    this.#isForced = true
    this.#openUntil = Infinity
    this.#enter(state)
  }

  /** Ends a forced state by closing. It does nothing to a circuit that is not forced. */
  release(): void {
    if (!this.#isForced) return
    this.#isForced = false
    this.close()
  }

  #trip(at: number): void {
    this.open(at + this.#host.breakMillis(this.#state !== "closed"))
  }

  #enter(to: CircuitState): void {
    const from = this.#state
    this.#state = to
    this.#permit = { generation: this.#permit.generation + 1 }
    this.#probes = undefined
    this.#passed = this.#abandoned = 0
    this.#hasRefused = false
    this.#rule.reset()
    if (from !== to) this.#host.onChange(from, to)
  }
}
