/**
 * Measures latency against load. Attempts are grouped into rounds by when they started, not by when they ended, since
 * the first to end after a change are the quick ones.
 */

/** An instant, and how many attempts had joined a round by then. */
export interface Mark {
  readonly at: number
  readonly sent: number
}

export interface Sample {
  /** The mean of the permits in use as its attempts started. */
  readonly load: number
  readonly millis: number
  readonly attempts: number
  readonly opened: Mark
  readonly measured: Mark
}

/** An attempt as a round counts it. */
export interface Member {
  readonly sentAt: number
  /** The permits in use once it was sent, its own included. */
  readonly load: number
}

/** A round takes at least this many attempts, unless they are scarce. */
const LEAST_ATTEMPTS = 8
/** A round is measured once this share of it has ended. The rest count with the time that they have taken so far. */
const ENDED_SHARE = 0.7
/** Loads that differ by this factor are worth comparing, so a round is closed when the load has risen by it. */
export const LOAD_STEP = 1.4

export class Round {
  attempts = 0
  ended = 0
  totalLoad = 0
  /** The latencies of the attempts that have ended, less the time from `openedAt` to the start of each other one. */
  totalMillis = 0

  constructor(
    readonly openedAt: number,
    readonly firstLoad: number,
    readonly sentBefore: number
  ) {}
}

/** How long a round stays open: at least, and if attempts are scarce. */
export interface RoundLength {
  readonly shortestRoundMillis: number
  readonly longestRoundMillis: number
}

export class Rounds {
  #open: Round | undefined
  #sent = 0
  /** The `sentBefore` of the last round that was measured. */
  #measured = -1

  constructor(private readonly length: RoundLength) {}

  join({ load, sentAt }: Member): Round {
    let round = this.#open
    // A round is measured when one of its attempts ends, so one with none in flight must take another.
    if (round === undefined || (round.ended < round.attempts && this.#isFull(round, load, sentAt))) {
      round = this.#open = new Round(sentAt, load, this.#sent)
    }
    this.#sent++
    round.attempts++
    round.totalLoad += load
    round.totalMillis -= sentAt - round.openedAt
    return round
  }

  /** Records an attempt's answer, or without `millis` takes it out of its round. Returns the round's sample if it is due. */
  leave(round: Round, member: Member, millis: number | undefined, now: number): Sample | undefined {
    round.totalMillis += member.sentAt - round.openedAt + (millis ?? 0)
    if (millis === undefined) {
      round.attempts--
      round.totalLoad -= member.load
    } else round.ended++
    const { attempts, ended } = round
    if (round.sentBefore <= this.#measured || ended === 0 || ended < ENDED_SHARE * attempts) return undefined
    if (round === this.#open) {
      if (!this.#isFull(round, 0, now)) return undefined
      this.#open = undefined
    }
    this.#measured = round.sentBefore
    const totalMillis = round.totalMillis + (attempts - ended) * (now - round.openedAt)
    // Samples are compared by ratio, so none may be 0.
    const meanMillis = Math.max(Number.EPSILON, totalMillis / attempts)
    const opened = { at: round.openedAt, sent: round.sentBefore }
    const measured = { at: now, sent: this.#sent }
    return { load: round.totalLoad / attempts, millis: meanMillis, attempts, opened, measured }
  }

  #isFull(round: Round, load: number, now: number): boolean {
    const ageMillis = now - round.openedAt
    if (round.attempts < LEAST_ATTEMPTS) return ageMillis >= this.length.longestRoundMillis
    return ageMillis >= this.length.shortestRoundMillis || load > LOAD_STEP * round.firstLoad
  }
}
