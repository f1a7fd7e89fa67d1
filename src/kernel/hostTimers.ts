/**
 * Timers on the live clock, and the heartbeat that tells a pause of this process from a slow dependency.
 */
import { HEARTBEAT_MILLIS, PauseLog } from "../lib/pauseLog.js"

const LONGEST_TIMER_MILLIS = 2 ** 31 - 1
/** Timers run before sockets are read. After a pause they wait this long, so that answers that came in it are seen. */
const GRACE_MILLIS = 10

export class HostTimers {
  readonly #pauses = new PauseLog()
  #heartbeat: ReturnType<typeof setInterval> | undefined
  /** The calls and timers under way. The heartbeat stops once there are none. */
  #watchers = 0

  constructor(private readonly now: () => number) {}

  watch(now: number): void {
    this.#watchers++
    if (this.#heartbeat === undefined || this.#pauses.isBeatOverdue(now)) this.#restart(now)
  }

  unwatch(): void {
    this.#watchers--
  }

  pausedMillisSince(at: number): number {
    return this.#pausesAt(this.now()).millisSince(at)
  }

  /** The host's timers wake up to a millisecond early and overflow after 24 days, so each wake-up checks the time. */
  set(delayMillis: number, task: () => void): () => void {
    const setAt = this.now()
    let dueAt = setAt + delayMillis
    let hasHadGrace = false
    const arm = (millis: number) => setTimeout(wake, Math.min(Math.ceil(millis), LONGEST_TIMER_MILLIS))
    const cancel = () => {
      if (handle === undefined) return
      clearTimeout(handle)
      handle = undefined
      this.unwatch()
    }
    const wake = () => {
      const now = this.now()
      if (!hasHadGrace && dueAt <= now && dueAt <= this.#pausesAt(now).resumedAt) {
        hasHadGrace = true
        dueAt = now + GRACE_MILLIS
      }
      if (dueAt > now) return void (handle = arm(dueAt - now))
      cancel()
      task()
    }
    let handle: ReturnType<typeof setTimeout> | undefined = arm(Math.max(0, delayMillis))
    this.watch(setAt)
    return cancel
  }

  /** Other code can run before the first beat after a pause, and must know of the pause too. */
  #pausesAt(now: number): PauseLog {
    if (this.#pauses.isBeatOverdue(now)) this.#restart(now)
    return this.#pauses
  }

  /** The timer is made anew, since some hosts drop one when the request that set it ends. */
  #restart(now: number): void {
    clearInterval(this.#heartbeat)
    this.#pauses.beat(now)
    this.#heartbeat = setInterval(() => this.#beat(), HEARTBEAT_MILLIS)
    // A browser's timer is a number, and holds no process open.
    this.#heartbeat.unref?.()
  }

  #beat(): void {
    this.#pauses.beat(this.now())
    if (this.#watchers > 0) return
    clearInterval(this.#heartbeat)
    this.#heartbeat = undefined
    this.#pauses.stop()
  }
}
