/**
 * The dependency of a world. It serves in order of arrival, and finishes work that its caller has left.
 */
import { Quota } from "./quota.js"
import { endOf, type World } from "./worlds.js"

/** A clock in deadlines, simulated or real. */
export interface Timers {
  now(): number
  after(delay: number, task: () => void): void
}

/** `undefined` is a success. */
export type Reply = { readonly retryAfter: number | undefined; readonly isTooMany?: boolean } | undefined

const FAILS_IN = 1 / 800
const TICK = 1 / 100

export class Backend {
  readonly #queue: Array<() => void> = []
  readonly #quota: Quota | undefined
  #busy = 0
  #added = 0

  constructor(
    private readonly world: World,
    private readonly timers: Timers,
    private readonly random: () => number
  ) {
    this.#quota = world.change.quota && new Quota(world.change.quota, random)
    this.#tick(0)
  }

  request(isBadRoute: boolean, reply: (reply: Reply) => void): void {
    const { badRoute, failShare = 0, flapsEvery = Infinity, quota } = this.#change
    const isFailing = (this.timers.now() - this.world.from) % flapsEvery < flapsEvery / 3
    if (isBadRoute && badRoute) {
      const { retryAfter } = badRoute
      return this.timers.after(FAILS_IN, () => reply({ retryAfter, isTooMany: retryAfter !== undefined }))
    }
    if (isFailing && this.random() < failShare)
      return this.timers.after(FAILS_IN, () => reply({ retryAfter: undefined }))
    const refusal = quota && this.#quota?.take(this.timers.now())
    if (refusal) return this.timers.after(FAILS_IN, () => reply(refusal))
    this.#queue.push(() => reply(undefined))
    this.#serve()
  }

  get #change(): World["change"] {
    const now = this.timers.now()
    const { after = {}, change, from, until } = this.world
    return now < from ? {} : now < until ? change : after
  }

  get #workers(): number {
    return (this.#change.workers ?? this.world.workers) + Math.min(this.#added, 9 * this.world.workers)
  }

  get #meanService(): number {
    const { after, change, from, service, until } = this.world
    if (change.isGradual !== true) return this.#change.service ?? service
    const now = this.timers.now()
    if (now >= until && after?.service !== undefined) return after.service
    const progress = Math.min(1, Math.max(0, (now - from) / (until - from)))
    return service + progress * (change.service! - service)
  }

  #serve(): void {
    while (this.#queue.length > 0 && this.#busy < this.#workers) {
      const done = this.#queue.shift()!
      this.#busy++
      this.timers.after(this.#drawService(), () => {
        this.#busy--
        this.#serve()
        done()
      })
    }
  }

  #drawService(): number {
    const { change, from, spread, thrash } = this.world
    const normal = Math.sqrt(-2 * Math.log(this.random())) * Math.cos(2 * Math.PI * this.random())
    const slowdown = thrash ? Math.min(thrash.most, Math.max(1, (this.#busy + this.#queue.length) / thrash.above)) : 1
    const service = this.#meanService * slowdown * Math.exp(spread * normal - spread ** 2 / 2)
    const [now, thawsAt] = [this.timers.now(), from + (change.frozenFor ?? 0)]
    return now < thawsAt && now + service > from ? service + thawsAt - Math.max(now, from) : service
  }

  #tick(count: number): void {
    const { autoscale } = this.world
    const sharedQueue = ((this.#change.sharedWait ?? 0) * this.#workers) / this.#meanService
    while (this.#queue.length < sharedQueue) this.#queue.push(() => {})
    if (autoscale && count % (1 / 4 / TICK) === 0) {
      const ordered = Math.floor(this.#queue.length / autoscale.queuedPerWorker)
      this.timers.after(autoscale.delay, () => (this.#added += ordered))
    }
    this.#serve()
    if (this.timers.now() < endOf(this.world) + 1) this.timers.after(TICK, () => this.#tick(count + 1))
  }
}
