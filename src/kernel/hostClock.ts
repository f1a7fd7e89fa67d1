/**
 * The live clock. It follows the host's timers, so it is `performance.now()` until a test installs fake ones, and their
 * time until the test restores the real ones. It never goes back, and does not jump at either change.
 */
import { HostTimers } from "./hostTimers.js"

interface Source {
  /** The identity of a fake source, or `undefined` for the real one. */
  readonly fake: object | undefined
  readonly read: () => number
  /** The reading when it was installed, if that is known. */
  readonly startMillis?: number
}

const REAL: Source = { fake: undefined, read: () => performance.now() }

/** What `@sinonjs/fake-timers`, and so Vitest and Jest, put on each function that they replace. */
interface Marked {
  readonly clock?: { readonly performance?: { now(): number } }
}

const sourceNow = (): Source => {
  const clock = (setTimeout as Marked).clock ?? (clearTimeout as Marked).clock
  const fakePerformance = clock?.performance
  if (fakePerformance !== undefined) return { fake: clock, read: () => fakePerformance.now(), startMillis: 0 }
  // The mock timers of `node:test` have no other mark, and leave `performance` alone.
  if (setTimeout.name !== "bound #createTimer") return REAL
  if (!("isMock" in Date)) return { fake: setTimeout, read: () => 0 }
  const MockDate: DateConstructor = Date
  return { fake: MockDate, read: () => MockDate.now() }
}

export class HostClock {
  readonly timers: HostTimers = new HostTimers(() => this.now())
  #setTimeout: unknown = setTimeout
  #Date: unknown = Date
  #source = REAL
  // A field that is only ever a number is written in place.
  #offset = 0
  #last = 0

  constructor(startMillis: number) {
    this.#offset = startMillis - REAL.read()
    this.#last = startMillis
    this.#follow()
  }

  now(): number {
    if (setTimeout !== this.#setTimeout || Date !== this.#Date) this.#follow()
    return this.#reach(this.#last)
  }

  /** Reads the source, and moves the clock on if that leaves it before `at`. */
  #reach(at: number): number {
    const now = this.#source.read() + this.#offset
    if (now < at) this.#offset += at - now
    return (this.#last = Math.max(now, at))
  }

  #follow(): void {
    this.#setTimeout = setTimeout
    this.#Date = Date
    const source = sourceNow()
    if (source.fake === this.#source.fake) return
    // Fake time may have passed since the last reading. A whole number keeps sums of whole delays exact.
    this.#last = Math.ceil(this.#source === REAL ? this.#last : this.#reach(this.#last))
    this.#offset = this.#last - (source.startMillis ?? source.read())
    this.#source = source
    this.timers.moveTo(source === REAL ? undefined : (at) => void this.#reach(Math.max(at, this.#last)))
  }
}
