/**
 * A discrete-event clock and scheduler in one. Tasks run first in, first out; when none is left, time jumps to the
 * next timer. Nothing runs unless `step` is called, so the order of events depends on the program alone.
 */
import type * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import { forkVirtual, makeClock, type TimeSource } from "../compat/virtualFibers.js"
import { withoutMetrics } from "../kernel/series.js"
import { type AnyFiber, type Cancel, SetTimer, type Time, timeOf } from "../kernel/time.js"
import { TimerHeap } from "./timerHeap.js"

type Task = () => void

const NANOS_PER_MILLI = 1_000_000n
/** Rounding error in a difference of two times, which must not add a nanosecond to a delay. */
const NOISE_NANOS = 0.01

const toNanos = (millis: number): bigint => {
  if (!(millis > 0)) return 0n
  const whole = Math.floor(millis)
  const nanos = BigInt(whole) * NANOS_PER_MILLI + BigInt(Math.ceil((millis - whole) * 1e6 - NOISE_NANOS))
  return nanos === 0n ? 1n : nanos
}

export class VirtualRuntime implements TimeSource {
  nanos = 0n
  millis = 0
  /** The fibers that have started here and not ended. */
  readonly fibers: Set<AnyFiber> = new Set()
  /** How many times the clock has moved. */
  jumps = 0
  stepsSinceJump = 0
  /** Whether a task arrived between two calls of `enter`, when only the real world can have sent it. */
  wasWokenFromOutside = false

  readonly #host: AnyFiber
  readonly #hostTime: Time
  readonly #timers = new TimerHeap()
  /** Tasks are taken from the end of `#running`, which is refilled from `#arriving` in reverse. */
  #running: Array<Task> = []
  #arriving: Array<Task> = []
  /** It starts as `true`, for the task that starts the program. */
  #isInside = true
  #isClosed = false

  /** `host` is the fiber that drives the simulation. With `isMuted`, its policies report no metrics. */
  constructor(
    host: AnyFiber,
    private readonly isMuted = false
  ) {
    this.#host = host
    this.#hostTime = timeOf(host)
  }

  setTimer(delay: number | bigint, task: Task): Cancel {
    if (delay === Infinity) return () => {}
    const delayNanos = typeof delay === "bigint" ? delay : toNanos(delay)
    if (this.#isClosed) return this.#hostTime.setTimer(this.#host, Number(delayNanos) / 1e6, task)
    const timer = this.#timers.add(this.nanos + delayNanos, task)
    return () => this.#timers.remove(timer)
  }

  fork<A, E, R>(program: Effect.Effect<A, E, R>, seed: number): Effect.Effect<Fiber.RuntimeFiber<A, E>, never, R> {
    const clock = { ...makeClock(this), [SetTimer]: this.setTimer.bind(this) }
    const isOutside = () => !this.#isInside && !this.#isClosed
    return forkVirtual(program, {
      clock,
      seed,
      fibers: this.fibers,
      isOutside,
      schedule: (task) => this.#schedule(task)
    })
  }

  #schedule(task: Task): boolean {
    if (this.#isClosed) return false
    if (!this.#isInside) this.wasWokenFromOutside = true
    this.#arriving.push(task)
    return true
  }

  /** Runs code that may wake the simulation's fibers. */
  enter<A>(f: () => A): A {
    this.#isInside = true
    try {
      return this.isMuted ? withoutMetrics(f) : f()
    } finally {
      this.#isInside = false
    }
  }

  /** Whether the next step would move the clock. */
  get isAboutToJump(): boolean {
    return this.#running.length + this.#arriving.length === 0 && this.#timers.first?.atNanos !== this.nanos
  }

  /** Runs one task or timer, inside `enter`. It returns `false` if there is neither. */
  step(): boolean {
    this.stepsSinceJump++
    if (this.#running.length === 0 && this.#arriving.length > 0) {
      const empty = this.#running
      this.#running = this.#arriving.reverse()
      this.#arriving = empty
    }
    const task = this.#running.pop() ?? this.#takeTimer()
    task?.()
    return task !== undefined
  }

  #takeTimer(): Task | undefined {
    const timer = this.#timers.first
    if (timer === undefined) return undefined
    this.#timers.remove(timer)
    if (timer.atNanos > this.nanos) {
      this.nanos = timer.atNanos
      this.millis = Number(this.nanos / NANOS_PER_MILLI) + Number(this.nanos % NANOS_PER_MILLI) / 1e6
      this.jumps++
      this.stepsSinceJump = 0
    }
    return timer.task
  }

  /** What outlives the run, such as a finalizer in the caller's `Scope`, goes on with the host's scheduler and timers. */
  close(): void {
    this.#isClosed = true
  }
}
