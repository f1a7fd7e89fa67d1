/**
 * Whether an endpoint has turned far slower than it usually is, as one does that must carry another's calls too.
 */

/** The recent latency is a mean of logarithms over about this many answers. */
const RECENT = 10
/** The usual one starts from the `first` answers, and is then over so many or so long, whichever is more. */
const USUAL = { first: 50, answers: 200, millis: 60_000 }
const FAR_SLOWER = Math.log(2)

export class Strain {
  #recent = 0
  #usual = 0
  #least = Infinity
  #count = 0
  #addedAt = 0

  /** A queue that was there from the start is in the usual latency, so a rise that threatens a deadline counts too. */
  isHighFor(remainingMillis: number): boolean {
    const threat = Math.max(this.#least + FAR_SLOWER, Math.log1p(remainingMillis / 2))
    return this.#recent > Math.min(this.#usual + FAR_SLOWER, threat)
  }

  add(millis: number, now: number): void {
    const [sample, count] = [Math.log1p(millis), ++this.#count]
    const weight = count <= USUAL.first ? 1 / count : Math.min(1 / USUAL.answers, (now - this.#addedAt) / USUAL.millis)
    this.#recent += (sample - this.#recent) / Math.min(count, RECENT)
    this.#usual += weight * (sample - this.#usual)
    this.#least = Math.min(this.#least, this.#recent)
    this.#addedAt = now
  }
}
