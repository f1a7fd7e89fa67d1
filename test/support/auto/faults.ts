/**
 * The faults that `Auto` is held to, each with the least score and the most load that it allows. Times are in units of
 * the timeout and rates in units of the usual rate, so that one table serves a setup of any size.
 */

/** A dependency and its callers. */
export interface Setup {
  readonly workers: number
  readonly serviceMillis: number
  readonly callsPerSecond: number
  readonly timeoutMillis: number
  readonly service?: "constant" | "exponential" | "log-normal"
  readonly arrivals?: "even" | "poisson"
  /** Timeouts of healthy traffic before the fault. Default: 2. */
  readonly warmUp?: number
}

export const base: Setup = { workers: 10, serviceMillis: 50, callsPerSecond: 100, timeoutMillis: 4000 }

export interface Fault {
  readonly name: string
  readonly leastScore: number
  readonly mostLoad: number
  /** In timeouts. */
  readonly lasts: number
  /** Changes to the setup, for the whole run. */
  readonly setup?: (setup: Setup) => Partial<Setup>
  readonly layers?: number
  readonly instances?: number
  readonly repeatable?: false
  /** This share of calls takes `slowCall` timeouts, for the whole run. */
  readonly slowShare?: number
  readonly slowCall?: number
  /** A server that sheds refuses an attempt when this many for each worker already wait. */
  readonly shedsAt?: number

  readonly outage?: "errors" | "late errors" | "retry-after" | "frozen" | "lost"
  readonly failShare?: number
  readonly hangShare?: number
  /** The share of calls whose every attempt fails. */
  readonly doomedShare?: number
  readonly slowdown?: number
  readonly spike?: number
  /** A quota of 60% of the demand. A `rounded` bucket asks for a whole window's wait, as `Retry-After` does. */
  readonly quota?: "bucket" | "window" | "rounded"
}

type Details = Omit<Fault, "name" | "leastScore" | "mostLoad">

const row = (leastScore: number, mostLoad: number, faults: Record<string, Details>): ReadonlyArray<Fault> =>
  Object.entries(faults).map(([name, details]) => ({ name, leastScore, mostLoad, ...details }))

/** Workers enough to be half idle at this service time. */
const workersFor = ({ callsPerSecond }: Setup, serviceMillis: number) =>
  Math.ceil(callsPerSecond * serviceMillis * 0.002) + 2

export const faults: ReadonlyArray<Fault> = [
  ...row(0.995, 1.05, {
    none: { lasts: 1 },
    "two speeds": {
      lasts: 1,
      slowShare: 0.2,
      slowCall: 0.25,
      setup: (setup) => ({ workers: setup.workers + workersFor(setup, 0.05 * setup.timeoutMillis) })
    },
    "slow calls from a cold start": {
      lasts: 1,
      setup: (setup) => {
        const serviceMillis = 0.8 * setup.timeoutMillis
        return { serviceMillis, service: "constant", workers: workersFor(setup, serviceMillis), warmUp: 0 }
      }
    },
    "varied slow calls from a cold start": {
      lasts: 1,
      setup: (setup) => {
        const serviceMillis = 0.27 * setup.timeoutMillis
        return { serviceMillis, service: "log-normal", workers: workersFor(setup, serviceMillis), warmUp: 0 }
      }
    }
  }),
  ...row(0.97, 1.5, {
    "down briefly": { lasts: 0.25, outage: "errors" },
    down: { lasts: 0.75, outage: "errors" },
    "down, failing late": { lasts: 0.75, outage: "late errors" },
    "down, with retryAfter": { lasts: 0.75, outage: "retry-after" },
    "down from a cold start": { lasts: 0.75, outage: "errors", setup: () => ({ warmUp: 0 }) },
    "down, at a server that sheds": { lasts: 0.5, outage: "errors", shedsAt: 1 },
    frozen: { lasts: 0.75, outage: "frozen" },
    "down, 3 layers": { lasts: 0.75, outage: "errors", layers: 3 },
    "frozen, 3 layers": { lasts: 0.75, outage: "frozen", layers: 3 }
  }),
  ...row(0.97, 1.8, {
    "down, 20 instances": { lasts: 0.75, outage: "errors", instances: 20 },
    "frozen, 20 instances": { lasts: 0.75, outage: "frozen", instances: 20 }
  }),
  ...row(0.97, 2.5, {
    "down, few calls": { lasts: 0.75, outage: "errors", setup: fewCalls },
    "frozen, few calls": { lasts: 0.75, outage: "frozen", setup: fewCalls }
  }),
  ...row(0.95, 1.5, {
    "down, unrepeatable": { lasts: 0.75, outage: "errors", repeatable: false },
    "frozen, unrepeatable": { lasts: 0.75, outage: "frozen", repeatable: false },
    "packets lost": { lasts: 0.75, outage: "lost" }
  }),
  ...row(0.99, 1.5, {
    "5% fail": { lasts: 2.5, failShare: 0.05 },
    "2% hang": { lasts: 2.5, hangShare: 0.02 },
    "a tenth always fail": { lasts: 2.5, doomedShare: 0.1 }
  }),
  ...row(0.95, 1.5, {
    "30% fail": { lasts: 2.5, failShare: 0.3 },
    "5x slower, capacity to spare": {
      lasts: 2.5,
      slowdown: 5,
      setup: (setup) => ({ workers: workersFor(setup, 5 * setup.serviceMillis) })
    },
    "short spike": { lasts: 0.25, spike: 6 },
    "short spike, shed": { lasts: 0.25, spike: 6, shedsAt: 1 }
  }),
  ...row(0.85, 1.5, {
    "3x slower": { lasts: 3.75, slowdown: 3 },
    "8x slower, briefly": { lasts: 1.25, slowdown: 8 },
    "8x slower": { lasts: 3.75, slowdown: 8 },
    "long spike, 20 instances": { lasts: 2.5, spike: 6, instances: 20 },
    "slight overload": { lasts: 8, spike: 2.3 },
    "long spike": { lasts: 2.5, spike: 6 },
    "long spike, shed": { lasts: 2.5, spike: 6, shedsAt: 1 },
    "long spike, shed with no queue": { lasts: 2.5, spike: 6, shedsAt: 0 },
    "quota, token bucket": { lasts: 5, quota: "bucket" },
    "quota, fixed window": { lasts: 5, quota: "window" },
    "quota, rounded wait": { lasts: 5, quota: "rounded" }
  })
]

/** A minute at the base case's timeout. They are judged by how calls fail and recover, not by a score. */
export const longOutages: ReadonlyArray<Fault> = row(0, 0.2, {
  "down for long": { lasts: 15, outage: "errors" },
  "packets lost for long": { lasts: 15, outage: "lost" }
})

/** Two calls a second at the base case's timeout. */
function fewCalls({ timeoutMillis }: Setup): Partial<Setup> {
  return { callsPerSecond: 8000 / timeoutMillis }
}

export const setups: Readonly<Record<string, Setup>> = {
  base,
  random: { ...base, service: "exponential", arrivals: "poisson" },
  early: { ...base, service: "log-normal", arrivals: "poisson", warmUp: 0.1 },
  small: { workers: 2, serviceMillis: 200, callsPerSecond: 5, timeoutMillis: 30_000, arrivals: "poisson" },
  fast: { workers: 8, serviceMillis: 5, callsPerSecond: 800, timeoutMillis: 300, service: "log-normal" },
  wide: { workers: 200, serviceMillis: 500, callsPerSecond: 150, timeoutMillis: 8000, arrivals: "poisson" },
  tight: { ...base, timeoutMillis: 1000, arrivals: "poisson" }
}
