/**
 * The calls that wait for one dependency, and whether new ones come faster than they are served.
 */

/**
 * Arrivals outpace service once they are ahead by `least` and half of those in flight. A call that is served counts for
 * a little more than an arrival, so that a batch whose workers wait for their answers is not taken to outpace it.
 */
const LEAD = { least: 4, byServed: 1.1 }

export class Backlog {
  isOutpaced = false
  /** How far arrivals are ahead of service, up to the lead that settles it. */
  #lead = 0

  constructor(private readonly count: () => number) {}

  get size(): number {
    return this.count()
  }

  arrived(inFlight: number): void {
    this.#add(1, inFlight)
  }

  sentAtOnce(inFlight: number): void {
    this.#add(-LEAD.byServed, inFlight)
  }

  /** While calls wait, endings measure service. Sends would fall behind whenever the limit does, whatever arrives. */
  ended(inFlight: number): void {
    if (this.size > 0) this.#add(-LEAD.byServed, inFlight)
  }

  #add(change: number, inFlight: number): void {
    const most = LEAD.least + inFlight / 2
    this.#lead = Math.min(most, Math.max(0, this.#lead + change))
    if (this.#lead === 0 || this.#lead === most) this.isOutpaced = this.#lead > 0
  }
}
