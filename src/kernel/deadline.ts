/**
 * The instant by which a call must be answered.
 */

/** Whoever sets deadlines: a call, or a remote caller. */
export interface DeadlineOwner {
  /** Set once the answer has begun to stream. The owner's deadlines no longer apply then. */
  isAnswered?: boolean
  /** Whatever still has its deadlines then is work that it left behind. */
  hasEnded?: boolean
}

export interface Deadline {
  /** On the scale of `Time.now`. */
  readonly at: number
  readonly durationMillis: number
  /** Whether it bounds a whole call or one attempt. */
  readonly scope: "overall" | "attempt"
  /** A deadline that is derived from another keeps its owner. */
  readonly owner: DeadlineOwner
  /** The inherited deadline that it shortened. */
  readonly outer: Deadline | undefined
  /** Set when its timer fires. On a simulated clock, rounding can make that a nanosecond before `at`. */
  expired: boolean
}

export class DeadlineRecord implements Deadline {
  expired = false

  constructor(
    readonly at: number,
    readonly durationMillis: number,
    readonly scope: Deadline["scope"],
    readonly owner: DeadlineOwner,
    readonly outer: Deadline | undefined
  ) {}
}

export const inForce = (deadline: Deadline | undefined): Deadline | undefined =>
  deadline?.owner.isAnswered === true ? undefined : deadline

/** The least time for which a deadline that has passed still stops the work that ran on past it. */
const LEAST_OVERRUN_MILLIS = 1000

/**
 * Work that runs on past its deadline should start nothing more, but it cannot be told from a timer, a pool or a daemon
 * that the call started for good. So the deadline binds them for as long again as it lasted, and then no longer.
 */
export const isLongPast = ({ at, durationMillis }: Deadline, now: number): boolean =>
  now - at > Math.max(LEAST_OVERRUN_MILLIS, durationMillis)

/** In whole nanoseconds, so that an error of rounding cannot make a wait fit that ends exactly at the deadline. */
export const millisLeft = (given: Deadline | undefined, now: number): number => {
  const deadline = inForce(given)
  if (deadline === undefined) return Infinity
  return deadline.expired ? 0 : Math.max(0, Math.round((deadline.at - now) * 1e6) / 1e6)
}

/** For a deadline that is in force: whether `millisLeft` is 0. */
export const hasPassed = (deadline: Deadline, now: number): boolean =>
  deadline.expired || (deadline.at - now) * 1e6 < 0.5
