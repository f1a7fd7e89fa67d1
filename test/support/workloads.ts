/** What an adaptive limit is held to. Times are in service times, so that each workload fits any backend. */
import type { Shape } from "./load.js"
import type { Backend, Figures, Scenario } from "./overload.js"

export interface Workload {
  readonly scenario: (backend: Backend) => Omit<Scenario, "workers" | "meanMillis" | "shape" | "seed">
  readonly least?: Partial<Figures>
  readonly most?: Partial<Figures>
  /** The backends on which the bounds can be met at all. Default: any. */
  readonly fits?: (backend: Backend) => boolean
}

/** From one time on, for long enough that luck in the service times moves goodput by about 2%. */
const span = ({ meanMillis, workers }: Backend, from: number, length = 40) => ({
  fromMillis: from * meanMillis,
  toMillis: (from + Math.max(length, 3000 / workers)) * meanMillis
})
const overload = (backend: Backend) => ({ load: 3, ...span(backend, 40) })
const changed = (backend: Backend, change: Partial<Backend>) => ({
  load: 3,
  change: { ...change, atMillis: 40 * backend.meanMillis },
  ...span({ ...backend, ...change }, (100 * backend.meanMillis) / (change.meanMillis ?? backend.meanMillis))
})
const firstTenSeconds = ({ meanMillis }: Backend) => ({ fromMillis: 0, toMillis: Math.min(10_000, 100 * meanMillis) })
const fleet = (clients: number): Workload => ({
  scenario: (b) => ({ load: 3, clients, lastJoinsAtMillis: 100 * b.meanMillis, ...span(b, 200, 200) }),
  least: { goodput: 0.95, lastShare: 0.7 },
  most: { median: 3 },
  fits: ({ workers }) => workers >= 2 * clients
})
const held = { least: { goodput: 0.9 }, most: { median: 2 } }

export const workloads: Record<string, Workload> = {
  "3× overload": { scenario: overload, ...held },
  "10× overload": { scenario: (b) => ({ ...overload(b), load: 10 }), ...held },
  "half speed": { scenario: (b) => changed(b, { meanMillis: 2 * b.meanMillis }), ...held },
  "double speed": { scenario: (b) => changed(b, { meanMillis: b.meanMillis / 2 }), ...held },
  "half the workers": { scenario: (b) => changed(b, { workers: Math.ceil(b.workers / 2) }), ...held },
  "double the workers": { scenario: (b) => changed(b, { workers: 2 * b.workers }), ...held },
  "a critical tenth": { scenario: (b) => ({ ...overload(b), critical: true }), least: { criticalServed: 0.99 } },
  "a backend that sheds": {
    scenario: (b) => ({ ...overload(b), excess: "shed" }),
    least: { goodput: 0.8 },
    most: { failed: 0.2 }
  },
  "a backend that slows every call": {
    scenario: (b) => ({ ...overload(b), excess: "shared" }),
    least: { goodput: 0.85 },
    most: { median: 3 }
  },
  "a cache before the queue": {
    scenario: (b) => ({ ...overload(b), cachedShare: 0.2 }),
    least: { goodput: 0.85 },
    most: { median: 3 }
  },
  "callers that leave": {
    scenario: (b) => ({ ...overload(b), callersLeave: true, timeoutMillis: 8 * b.meanMillis }),
    ...held
  },
  "3 clients": fleet(3),
  "10 clients": fleet(10),
  "30 clients": fleet(30),
  "10 clients whose clocks differ": {
    ...fleet(10),
    scenario: (b) => ({ ...fleet(10).scenario(b), skewMillis: 3.7 * b.meanMillis }),
    most: { median: 6 }
  },
  "half load": { scenario: (b) => ({ load: 0.5, ...span(b, 40) }), most: { refused: 0.001 } },
  "a shift from 10% to 60% slow calls": {
    scenario: (b) => ({
      // The slower mix takes 70% of the capacity.
      load: 0.126,
      quickShare: 0.9,
      change: { quickShare: 0.4, atMillis: 60 * b.meanMillis },
      ...span(b, 60, 60)
    }),
    most: { refused: 0.03 }
  },
  "5× slower with capacity to spare": {
    scenario: (b) => ({
      load: 0.1,
      change: { meanMillis: 5 * b.meanMillis, atMillis: 100 * b.meanMillis },
      ...span(b, 100, 300)
    }),
    most: { refused: 0.05 },
    fits: ({ meanMillis }) => meanMillis <= 100
  },
  "30% errors from the start": {
    scenario: (b) => ({ load: 0.5, errorRate: 0.3, ...firstTenSeconds(b) }),
    most: { refused: 0.02 }
  },
  "30% errors later": {
    scenario: (b) => ({
      load: 0.5,
      change: { errorRate: 0.3, atMillis: 40 * b.meanMillis },
      fromMillis: 40 * b.meanMillis,
      toMillis: 40 * b.meanMillis + firstTenSeconds(b).toMillis
    }),
    most: { refused: 0.02 }
  },
  "a cold start at 70% load": { scenario: (b) => ({ load: 0.7, ...firstTenSeconds(b) }), most: { refused: 0.05 } },
  "batches of 50 at 30% load": {
    scenario: (b) => ({ load: 0.3, batch: 50, ...span(b, 0, 200) }),
    most: { refused: 0.01 },
    // Three batches must fit in the longest wait.
    fits: ({ meanMillis, workers }) => (150 * meanMillis) / workers <= 5000
  },
  "half of the calls hang": {
    scenario: (b) => ({
      load: 0.5,
      timeoutMillis: 50 * b.meanMillis,
      change: { hungShare: 0.5, atMillis: 40 * b.meanMillis },
      ...span(b, 40, 200)
    }),
    most: { refused: 0.01 }
  },
  "quick and slow routes": {
    scenario: (b) => ({ load: 0.1, quickShare: 0.8, ...span(b, 10, 20) }),
    most: { refused: 0.05 }
  }
}

export const shapes: ReadonlyArray<Shape> = ["constant", "exponential", "log-normal"]

export const backends: ReadonlyArray<Backend> = [
  { workers: 5, meanMillis: 10 },
  { workers: 5, meanMillis: 500 },
  { workers: 20, meanMillis: 50 },
  { workers: 50, meanMillis: 500 },
  { workers: 100, meanMillis: 20 },
  { workers: 500, meanMillis: 500 }
]

/** With an even seed there is a timeout, past which the backend finishes work that nobody waits for. */
export const scenarioOf = (workload: Workload, backend: Backend, shape: Shape, seed: number): Scenario => ({
  ...backend,
  shape,
  seed,
  timeoutMillis: seed % 2 === 0 ? 30 * backend.meanMillis : undefined,
  ...workload.scenario(backend)
})

/** The bounds that a run broke, in words. */
export const missesOf = ({ least = {}, most = {} }: Workload, figures: Figures): Array<string> => [
  ...Object.entries(least).flatMap(([name, bound]) => (figures[name] >= bound ? [] : `${name} ${figures[name]}`)),
  ...Object.entries(most).flatMap(([name, bound]) => (figures[name] <= bound ? [] : `${name} ${figures[name]}`))
]

/** Every run of a workload: each backend that it fits, with each shape of service time and each seed. */
export const sweepOf = (workload: Workload, seeds: number, mostWorkers = Infinity): Array<Scenario> =>
  backends
    .filter((backend) => backend.workers <= mostWorkers && (workload.fits?.(backend) ?? true))
    .flatMap((backend) =>
      shapes.flatMap((shape) =>
        Array.from({ length: seeds }, (_, seed) => scenarioOf(workload, backend, shape, seed + 1))
      )
    )

/** One run of each of the main workloads, by name. */
export const mainRuns: ReadonlyArray<readonly [string, Backend, Shape]> = [
  ["10 clients", { workers: 50, meanMillis: 100 }, "exponential"],
  ["a shift from 10% to 60% slow calls", { workers: 50, meanMillis: 500 }, "constant"],
  ["30% errors from the start", { workers: 50, meanMillis: 200 }, "exponential"],
  ["a cold start at 70% load", { workers: 500, meanMillis: 500 }, "exponential"],
  ["batches of 50 at 30% load", { workers: 10, meanMillis: 50 }, "exponential"],
  ["quick and slow routes", { workers: 300, meanMillis: 3000 }, "constant"]
]
