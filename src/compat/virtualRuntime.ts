/**
 * A discrete-event `Clock` and `Scheduler` in one. Tasks run first in, first out; when none is left, time jumps to the
 * next timer. Nothing runs unless `step` is called, so the order of events depends on the program alone.
 */
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as DefaultServices from "effect/DefaultServices"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as FiberRef from "effect/FiberRef"
import * as FiberRefs from "effect/FiberRefs"
import * as Random from "effect/Random"
import * as Runtime from "effect/Runtime"
import * as RuntimeFlags from "effect/RuntimeFlags"
import type * as Scheduler from "effect/Scheduler"
import * as Supervisor from "effect/Supervisor"
import { TimerHeap } from "../simulator/timerHeap.js"
import { contextOf, refsWithContext } from "../kernel/context.js"
import { type AnyFiber, type Cancel, SetTimer, type Time, timeOf } from "../kernel/time.js"

const NANOS_PER_MILLI = 1_000_000n
/** Effect's own default. */
const OPS_BEFORE_YIELD = 2048
/** Rounding error in a difference of two times, which must not add a nanosecond to a delay. */
const NOISE_NANOS = 0.01

const toNanos = (millis: number): bigint => {
  if (!(millis > 0)) return 0n
  const whole = Math.floor(millis)
  const nanos = BigInt(whole) * NANOS_PER_MILLI + BigInt(Math.ceil((millis - whole) * 1e6 - NOISE_NANOS))
  return nanos === 0n ? 1n : nanos
}

class FiberTracker extends Supervisor.AbstractSupervisor<void> {
  readonly value = Effect.void

  constructor(readonly fibers: Set<AnyFiber>) {
    super()
  }

  override onStart(_context: unknown, _effect: unknown, _parent: unknown, fiber: AnyFiber): void {
    this.fibers.add(fiber)
  }

  override onEnd(_exit: unknown, fiber: AnyFiber): void {
    this.fibers.delete(fiber)
  }
}

export class VirtualRuntime implements Clock.Clock, Scheduler.Scheduler {
  readonly [Clock.ClockTypeId]: Clock.ClockTypeId = Clock.ClockTypeId
  /** The fibers that have started here and not ended. */
  readonly fibers: Set<AnyFiber> = new Set()
  /** How many times the clock has moved. */
  jumps = 0
  stepsSinceJump = 0
  /** Whether a task arrived between two calls of `enter`, when only the real world can have sent it. */
  wasWokenFromOutside = false

  readonly #host: AnyFiber
  readonly #hostTime: Time
  readonly #hostScheduler: Scheduler.Scheduler
  readonly #agenda = new TimerHeap()
  #nanos = 0n
  #millis = 0
  /** Tasks are taken from the end of `#running`, which is refilled from `#arriving` in reverse. */
  #running: Array<Scheduler.Task> = []
  #arriving: Array<Scheduler.Task> = []
  #isInside = false
  #isClosed = false

  /** `host` is the fiber that drives this world. */
  constructor(host: AnyFiber) {
    this.#host = host
    this.#hostTime = timeOf(host)
    this.#hostScheduler = host.currentScheduler
  }

  readonly currentTimeMillis: Effect.Effect<number> = Effect.sync(() => this.#millis)
  readonly currentTimeNanos: Effect.Effect<bigint> = Effect.sync(() => this.#nanos)

  unsafeCurrentTimeMillis(): number {
    return this.#millis
  }

  unsafeCurrentTimeNanos(): bigint {
    return this.#nanos
  }

  sleep(duration: Duration.Duration): Effect.Effect<void> {
    const { value } = duration
    return Effect.async((resume) => {
      if (value._tag === "Infinity") return
      const delayNanos = value._tag === "Nanos" ? value.nanos : toNanos(value.millis)
      return Effect.sync(this.#after(delayNanos, () => resume(Effect.void)))
    })
  }

  readonly [SetTimer]: SetTimer = (delayMillis, task) =>
    delayMillis === Infinity ? () => {} : this.#after(toNanos(delayMillis), task)

  #after(delayNanos: bigint, task: () => void): Cancel {
    if (this.#isClosed) {
      return this.#hostTime.setTimer(this.#host, Duration.toMillis(Duration.nanos(delayNanos)), task)
    }
    const entry = this.#agenda.add(this.#nanos + delayNanos, task)
    return () => this.#agenda.remove(entry)
  }

  shouldYield(fiber: AnyFiber): number | false {
    return fiber.currentOpCount > OPS_BEFORE_YIELD ? 0 : false
  }

  scheduleTask(task: Scheduler.Task, priority: number, fiber?: AnyFiber): void {
    if (this.#isClosed) return this.#hostScheduler.scheduleTask(task, priority, fiber)
    if (!this.#isInside) this.wasWokenFromOutside = true
    this.#arriving.push(task)
  }

  /** Forks the program with all that the host fiber carries, except its deadline, which is on another clock. */
  start<A, E, R>(
    program: Effect.Effect<A, E, R>,
    flags: RuntimeFlags.RuntimeFlags,
    seed: number
  ): Fiber.RuntimeFiber<A, E> {
    const host = this.#host
    const services = host.currentDefaultServices.pipe(
      Context.add(Clock.Clock, this),
      Context.add(Random.Random, Random.make(seed))
    )
    const runtime = Runtime.make({
      context: host.currentContext,
      fiberRefs: host.getFiberRefs(),
      runtimeFlags: (flags | RuntimeFlags.Interruption) & ~RuntimeFlags.WindDown
    } as Runtime.Runtime<R>)
    return this.enter(() =>
      Runtime.runFork(runtime, program, {
        immediate: false,
        scheduler: this,
        updateRefs: (refs, fiberId) =>
          refsWithContext(refs, fiberId, { ...contextOf(host), deadline: undefined, call: undefined }).pipe(
            FiberRefs.updateAs({ fiberId, fiberRef: DefaultServices.currentServices, value: services }),
            FiberRefs.updateAs({ fiberId, fiberRef: FiberRef.currentSupervisor, value: new FiberTracker(this.fibers) })
          )
      })
    )
  }

  /** Runs code that may wake this world's fibers. */
  enter<A>(f: () => A): A {
    this.#isInside = true
    try {
      return f()
    } finally {
      this.#isInside = false
    }
  }

  /** Whether the next step would move the clock. */
  get isAboutToJump(): boolean {
    return this.#running.length + this.#arriving.length === 0 && this.#agenda.first?.atNanos !== this.#nanos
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

  #takeTimer(): Scheduler.Task | undefined {
    const entry = this.#agenda.first
    if (entry === undefined) return undefined
    this.#agenda.remove(entry)
    if (entry.atNanos > this.#nanos) {
      this.#nanos = entry.atNanos
      this.#millis = Number(this.#nanos / NANOS_PER_MILLI) + Number(this.#nanos % NANOS_PER_MILLI) / 1e6
      this.jumps++
      this.stepsSinceJump = 0
    }
    return entry.task
  }

  /** What outlives the run, such as a finalizer in the caller's `Scope`, goes on with the host's scheduler and timers. */
  close(): void {
    this.#isClosed = true
  }
}
