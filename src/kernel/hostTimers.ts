/**
 * Timers on the live clock, and the heartbeat that tells a pause of this process from a slow dependency.
 */
import { inPresentScope } from "../compat/asyncHooks.js"
import { IntrusiveList } from "../lib/linkedList.js"
import { HEARTBEAT_MILLIS, PauseLog } from "../lib/pauseLog.js"

const LONGEST_TIMER_MILLIS = 2 ** 31 - 1
/** Timers run before sockets are read. After a pause they wait this long, so that answers that came in it are seen. */
const GRACE_MILLIS = 10
/**
 * Node has a list of timers for each delay. It drops the list with its last timer, unless that one is unref'd, and making
 * it again costs four times as much as a timer. A kept list goes when its delay has passed, so this bounds their number.
 */
const LONGEST_KEPT_LIST_MILLIS = 60_000

class Timer {
  ahead: Timer | undefined
  behind: Timer | undefined
  handle: ReturnType<typeof setTimeout> | undefined
  hasHadGrace = false

  constructor(
    public dueAt: number,
    readonly task: () => void
  ) {}
}

export class HostTimers {
  readonly #pauses = new PauseLog()
  readonly #pending = new IntrusiveList<Timer>()
  #stopHeartbeat: (() => void) | undefined
  /** The calls and timers under way. The heartbeat stops once there are none. */
  #watchers = 0
  /** The `clearTimeout`, real or fake, that matches the pending timers. */
  #clearTimeout = clearTimeout
  /** Set under a test's fake timers, which are never early and need no heartbeat. It moves the clock to an instant. */
  #reach: ((at: number) => void) | undefined

  constructor(private readonly now: () => number) {}

  watch(now: number): void {
    this.#watchers++
    if (this.#reach !== undefined) return
    if (this.#stopHeartbeat === undefined || this.#pauses.isBeatOverdue(now)) this.#restart(now)
  }

  unwatch(): void {
    this.#watchers--
  }

  pausedMillisSince(at: number, now = this.now()): number {
    return this.#pausesAt(now).millisSince(at)
  }

  set(delayMillis: number, task: () => void, now = this.now()): () => void {
    // Only real timers keep the async context by themselves.
    const timer = new Timer(now + delayMillis, this.#reach === undefined ? task : inPresentScope(task))
    this.#pending.append(timer)
    this.#arm(timer, now, Math.max(0, delayMillis))
    this.watch(now)
    return () => {
      if (timer.handle === undefined) return
      // Reading the clock notices if the fake timers are gone, and then gives the timer a new handle.
      if (this.#reach !== undefined) this.now()
      if (delayMillis <= LONGEST_KEPT_LIST_MILLIS) timer.handle.unref?.()
      this.#clearTimeout.call(globalThis, timer.handle)
      this.#forget(timer)
    }
  }

  /**
   * A test has installed fake timers, or restored the real ones. Pending timers move over, or a queue that a test left
   * waiting would never move again. They hold no process open, since that test may have ended.
   */
  moveTo(reach: ((at: number) => void) | undefined): void {
    const clearReal = this.#reach === undefined ? this.#clearTimeout : undefined
    this.#stop()
    this.#reach = reach
    this.#clearTimeout = clearTimeout
    const now = this.now()
    for (let timer = this.#pending.first; timer !== undefined; timer = timer.behind) {
      clearReal?.(timer.handle)
      this.#arm(timer, now, Math.max(0, timer.dueAt - now)).unref?.()
    }
  }

  #arm(timer: Timer, now: number, delayMillis: number): ReturnType<typeof setTimeout> {
    const millis = Math.min(Math.ceil(delayMillis), LONGEST_TIMER_MILLIS)
    const handle = setTimeout(() => timer.handle === handle && this.#wake(timer, handle, now + millis), millis)
    return (timer.handle = handle)
  }

  /** The host's timers wake up to a millisecond early and overflow after 24 days, so each wake-up checks the time. */
  #wake(timer: Timer, handle: unknown, armedUntil: number): void {
    this.#reach?.(armedUntil)
    const now = this.now()
    // Reading the clock may have moved the timer over.
    if (timer.handle !== handle) return
    if (!timer.hasHadGrace && timer.dueAt <= now && timer.dueAt <= this.#pausesAt(now).resumedAt) {
      timer.hasHadGrace = true
      timer.dueAt = now + GRACE_MILLIS
    }
    if (timer.dueAt > now) return void this.#arm(timer, now, timer.dueAt - now)
    this.#forget(timer)
    timer.task()
  }

  #forget(timer: Timer): void {
    timer.handle = undefined
    this.#pending.unlink(timer)
    this.unwatch()
  }

  /** Other code can run before the first beat after a pause, and must know of the pause too. */
  #pausesAt(now: number): PauseLog {
    if (this.#pauses.isBeatOverdue(now)) this.#restart(now)
    return this.#pauses
  }

  /** The timer is made anew, since some hosts drop one when the request that set it ends. */
  #restart(now: number): void {
    this.#stopHeartbeat?.()
    this.#pauses.beat(now)
    const heartbeat = setInterval(() => this.#beat(), HEARTBEAT_MILLIS)
    // A browser's timer is a number, and holds no process open.
    heartbeat.unref?.()
    this.#stopHeartbeat = clearInterval.bind(globalThis, heartbeat)
  }

  #beat(): void {
    this.#pauses.beat(this.now())
    if (this.#watchers === 0 || this.#reach !== undefined) this.#stop()
  }

  #stop(): void {
    this.#stopHeartbeat?.()
    this.#stopHeartbeat = undefined
    this.#pauses.stop()
  }
}
