/**
 * Finds calls that hang while later ones are answered, as when one route's upstream is frozen. They are in no queue that
 * a limit could shorten, so they count neither as load nor as a sign of it.
 */
import { IntrusiveList, type Links } from "../../../lib/linkedList.js"
import { FLOOR_MILLIS, type RecentLatency, type Round } from "./round.js"

/** In times of a slow answer: when a running call is overdue, and when one that fails has timed out. */
const OVERDUE = 5
const TIMED_OUT = 1.5
/** The time of a slow answer is an average over about this many of them, in which one has at most this weight. */
const SLOW_ANSWERS = 16
const MOST_WEIGHT = 1 / 6
/** The share that hangs is of at least this many calls, and is bounded so that the others count as load. */
const SHARE = { calls: 32, least: 0.06, most: 0.95 }
/** While nothing is answered, the wait between extra calls is at least this share of the silence. */
const SILENCE_SHARE = 1 / 32

export interface Running extends Links<Running> {
  readonly startedAt: number
  readonly permits: number
  readonly round: Round | undefined
  isHung: boolean
}

export class HungCalls {
  #share = 0
  #permits = 0
  /** The running calls that are not hung, oldest first. */
  readonly #others = new IntrusiveList<Running>()
  #lastStartAt = 0
  /** The latest start of a call that was answered. Calls that started before it have been overtaken. */
  #answeredUpTo = -Infinity
  /** Answers weigh by their length, or else a cache's would make the calls in a queue behind it look hung. */
  #slowMillis = 0
  #answers = 0

  constructor(private readonly recent: RecentLatency) {}

  /** Their share of recent calls, or 0 if the long tail of a healthy dependency would explain it. */
  get share(): number {
    return this.#share < SHARE.least ? 0 : this.#share
  }

  started(startedAt: number, permits: number, round: Round | undefined): Running {
    const call: Running = { startedAt, permits, round, isHung: false, ahead: undefined, behind: undefined }
    this.#others.append(call)
    this.#lastStartAt = startedAt
    return call
  }

  /** Whether the call hung, in which case it has already left its round. */
  ended(call: Running, isAnswer: boolean, now: number): boolean {
    const millis = now - call.startedAt + FLOOR_MILLIS
    if (isAnswer) this.#answered(call, millis)
    else if (!call.isHung && this.#isOvertaken(call) && millis > TIMED_OUT * this.#allowedMillis)
      this.#markHung(call, now)
    if (call.isHung) this.#permits = Math.max(0, this.#permits - call.permits)
    else this.#others.unlink(call)
    return call.isHung
  }

  /** Marks the calls that are overtaken and overdue. Returns when the next one will be, if no other is answered. */
  update(now: number): number {
    for (let call = this.#others.first; call !== undefined && this.#isOvertaken(call); call = this.#others.first) {
      const overdueAt = call.startedAt + this.#overdueMillis
      if (overdueAt > now) return overdueAt
      this.#markHung(call, now)
    }
    return Infinity
  }

  /** The permits in use, less those of hung calls, and less the part of the rest that is likely to turn out hung. */
  loadOf(inFlight: number): number {
    const others = inFlight - this.#permits
    // A few calls from a long tail do keep workers busy, so they count until they outweigh the others.
    if (this.share === 0) return Math.min(inFlight, 2 * others)
    const answeredMillis = (1 - this.share) * this.recent.meanMillis
    const hungMillis = this.share * this.#overdueMillis
    return (others * answeredMillis) / (answeredMillis + hungMillis)
  }

  /** Once hung calls fill the limit, only a call beyond it can overtake them. This is when the next may go. */
  get extraCallAt(): number {
    const silenceMillis = this.#lastStartAt - this.#answeredUpTo
    return this.#lastStartAt + Math.max(this.#overdueMillis, SILENCE_SHARE * silenceMillis)
  }

  get #overdueMillis(): number {
    return OVERDUE * this.#allowedMillis
  }

  /** The time of a slow answer, and more while there have been few, since the first answers are the quick ones. */
  get #allowedMillis(): number {
    return this.#slowMillis * (1 + SLOW_ANSWERS / Math.max(1, this.#answers))
  }

  /** Calls are found hung in batches, which must not sway the share. */
  get #callsInShare(): number {
    return Math.max(SHARE.calls, 3 * this.#others.size)
  }

  #isOvertaken({ startedAt }: Running): boolean {
    return startedAt < this.#answeredUpTo
  }

  #answered({ isHung, startedAt }: Running, millis: number): void {
    this.#answers++
    this.#answeredUpTo = Math.max(this.#answeredUpTo, startedAt)
    const weight = millis / (millis + SLOW_ANSWERS * this.#slowMillis)
    // One outlier must not leave hung calls unnoticed for long.
    this.#slowMillis += (millis - this.#slowMillis) * Math.min(weight, Math.max(MOST_WEIGHT, 1 / this.#answers))
    // The answer to a call that was taken for hung shows that such calls are only slow.
    this.#share -= this.#share / (isHung ? 2 : this.#callsInShare)
  }

  #markHung(call: Running, now: number): void {
    this.#others.unlink(call)
    call.isHung = true
    call.round?.record(call.startedAt, now, "untimed")
    this.#permits += call.permits
    this.#share = Math.min(SHARE.most, this.#share + (1 - this.#share) / this.#callsInShare)
  }
}
