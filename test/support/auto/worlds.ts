/**
 * Worlds that `Auto` must do no harm in: a dependency, its callers and what befalls them. Times are in deadlines and
 * rates in calls for each deadline, so that a world can be played at any speed.
 */
import { seeded } from "./dependency.js"
import type { QuotaTerms } from "./quota.js"

/** What differs from `from` until `until`. */
export interface Change {
  readonly rate?: number
  readonly service?: number
  /** Whether `service` is reached gradually, and then stays. */
  readonly isGradual?: boolean
  readonly workers?: number
  /** The share of attempts that fail. */
  readonly failShare?: number
  /** Failures come only in the first third of each period of this length. */
  readonly flapsEvery?: number
  /** For so long no work advances. */
  readonly frozenFor?: number
  /** Other clients keep the dependency's queue at least this long. */
  readonly sharedWait?: number
  /** The share of calls that go to a route which fails every attempt. With a wait, even of 0, it answers 429. */
  readonly badRoute?: { readonly share: number; readonly retryAfter?: number }
  readonly quota?: QuotaTerms
  /** Calls that arrive together. */
  readonly burst?: number
  /** Workers that each make their next call when the last has ended. */
  readonly batch?: { readonly workers: number; readonly calls: number }
}

/** Calls at once, of which one's failure ends the others; calls in turn; calls inside calls; or a stream that stays open. */
export interface Shape {
  readonly kind: "fan-out" | "chain" | "nested" | "stream"
  readonly calls: number
}

export interface World {
  /** Of Poisson arrivals. */
  readonly rate: number
  /** The mean service time, and its log-normal spread. */
  readonly service: number
  readonly spread: number
  /** Infinite for an elastic dependency. */
  readonly workers: number
  /** Four times in a deadline, it orders a worker for so many waiting requests, which starts after a delay. */
  readonly autoscale?: { readonly queuedPerWorker: number; readonly delay: number }
  /** Work slows in proportion to the requests that it holds beyond `above`, up to `most` times. */
  readonly thrash?: { readonly above: number; readonly most: number }
  readonly instances?: number
  /** How each request uses the policy. Default: one call. */
  readonly shape?: Shape
  readonly areWrites?: boolean
  /** The policy's timeout, if calls arrive with a shorter deadline of their own. */
  readonly timeout?: number
  /** For a world without waits that are asked for. Default: 4 seconds. */
  readonly deadlineMillis?: number
  readonly from: number
  readonly until: number
  readonly change: Change
  /** What differs from `until` on. */
  readonly after?: Pick<Change, "service" | "sharedWait" | "workers">
}

/** When the last call arrives. */
export const endOf = ({ after, until }: World): number => until + (after === undefined ? 2 : 6)

const drawsOf = (random: () => number) => ({
  random,
  pick: <A>(...choices: ReadonlyArray<A>): A => choices[Math.floor(random() * choices.length)]!,
  between: (least: number, most: number) => Number((least * (most / least) ** random()).toPrecision(2))
})

export const randomWorld = (seed: number): World => {
  const { between, pick, random } = drawsOf(seeded(seed))
  const kind = pick("fixed", "fixed", "fixed", "elastic", "elastic", "autoscaled", "thrashing", "shared")
  const [rate, service] = [between(20, 300), between(1 / 150, kind === "elastic" ? 0.35 : 0.2)]
  const size = Math.max(2, Math.ceil((rate * service) / between(0.3, 0.85)))
  const [from, lasts] = [pick(0.2, 3, 3, 3, 5), between(0.3, 6)]
  const changes: ReadonlyArray<() => Change> = [
    () => ({}),
    () => ({ rate: Math.min(900, Math.round((between(0.9, 4) * size) / service)) }),
    () => ({ rate: Math.round(rate * between(1.5, 3)) }),
    () => ({ service: Math.min(1.3, service * between(2, 12)) }),
    () => ({ service: Math.min(0.7, service * between(2, 12)), isGradual: true }),
    () => ({ failShare: 1 }),
    () => ({ failShare: between(0.05, 0.8) }),
    () => ({ failShare: 1, flapsEvery: between(0.3, 3) }),
    () => ({ frozenFor: Math.min(lasts, 1.5) }),
    () => ({ burst: Math.round(between(100, 1500)) }),
    () => ({ batch: { workers: Math.round(between(10, 600)), calls: 2000 } }),
    () => ({ badRoute: { share: pick(0.1, 0.3, 0.6, 0.9) } }),
    () => ({ badRoute: { share: pick(0.03, 0.1, 0.3, 0.7), retryAfter: pick(0.05, 0.25, 1, 8) } }),
    () => (kind === "elastic" ? {} : { workers: Math.ceil(size * pick(0.2, 0.5)) })
  ]
  return {
    rate,
    service,
    spread: pick(0.1, 0.3, 0.3, 0.6, 0.9),
    workers: kind === "elastic" ? Infinity : size,
    ...(kind === "autoscaled" && { autoscale: { queuedPerWorker: pick(2, 5, 10), delay: pick(0.5, 1, 2) } }),
    ...(kind === "thrashing" && { thrash: { above: size * pick(2, 4, 8) + 4, most: pick(2, 4, 10) } }),
    instances: pick(1, 1, 1, 1, 1, 4, 20, 100),
    areWrites: random() < 0.2,
    timeout: pick(1, 1, 1, 1, 1, 1, 6, 900),
    from,
    until: from + lasts,
    change: {
      ...(kind === "shared" && { sharedWait: between(0.1, 0.7) }),
      ...pick(...changes)(),
      ...(random() < 0.3 && pick(...changes)())
    }
  }
}

/** A random world whose change gives way to another client's queue, or to slower work with workers to spare. */
export const twoChangeWorld = (seed: number): World => {
  const [world, random] = [randomWorld(seed), seeded(seed + 1e9)]
  const time = Number((0.1 + 0.5 * random()).toPrecision(2))
  const isShared = world.workers < Infinity && random() < 0.5
  return { ...world, after: isShared ? { sharedWait: time } : { service: time, workers: Infinity } }
}

/** A random world with the same load, from requests that are not one call and its answer. */
export const shapedWorld = (seed: number): World => {
  const [world, { pick }] = [randomWorld(seed), drawsOf(seeded(seed + 2e9))]
  const kind = pick<Shape["kind"]>("fan-out", "fan-out", "chain", "chain", "nested", "stream")
  const most = { "fan-out": 10, chain: Math.floor(0.5 / world.service), nested: 3, stream: 1 }[kind]
  const calls = Math.min(most, pick(2, 3, 5, 10))
  const fewer = (count: number) => Math.ceil(count / (kind === "nested" ? 1 : calls))
  const { batch, burst, rate } = world.change
  const change = {
    ...world.change,
    ...(rate !== undefined && { rate: fewer(rate) }),
    ...(burst !== undefined && { burst: fewer(burst) }),
    ...(batch && { batch: { workers: fewer(batch.workers), calls: fewer(batch.calls) } })
  }
  return { ...world, rate: fewer(world.rate), change, shape: { kind, calls } }
}

/** A healthy dependency that answers 429 beyond a quota, which is from a third of the traffic to a third above it. */
export const quotaWorld = (seed: number): World => {
  const { between, pick, random } = drawsOf(seeded(seed))
  const [rate, window] = [between(20, 200), pick(0.25, 0.25, 0.25, 1, 4)]
  const quota: QuotaTerms = {
    kind: pick("fixed window", "sliding window", "sliding window", "bucket", "bucket", "random"),
    size: Math.ceil(rate * window * pick(0.35, 0.6, 0.8, 0.9, 1, 1.15, 1.35)),
    window,
    countsRefused: random() < 0.4,
    wait: pick("exact", "rounded", "unsaid")
  }
  const extra = pick<Change>(
    {},
    {},
    {},
    { burst: Math.round(rate) },
    { batch: { workers: 10, calls: Math.round(3 * rate) } }
  )
  return {
    rate,
    service: between(1 / 100, 0.2),
    spread: 0.3,
    workers: Infinity,
    instances: pick(1, 1, 1, 3, 10),
    areWrites: random() < 0.2,
    from: 1,
    until: 9,
    change: { quota, ...extra }
  }
}
