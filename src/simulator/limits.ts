/**
 * The largest scenario that is run. Past these, a typing slip would cost hours or all the memory.
 */
export const limits = {
  durationMillis: 7 * 86_400_000,
  patienceMillis: 3_600_000,
  intervals: 2000,
  services: 50,
  replicas: 200,
  loads: 20,
  /** Faults, and the spikes or bursts of one load. */
  periods: 100,
  variants: 12,
  expectations: 200,
  /** Calls that one request makes without retries. */
  fanOut: 1000,
  /** Calls without retries, over all variants. */
  calls: 10_000_000,
  /** One for each replica, and one for each service that a replica or client calls. */
  policies: 5000,
  /** Replicas, each counted for every balancer that knows it. */
  endpoints: 100_000,

  // These are a replay's.
  loggedRequests: 3_000_000,
  loggedClients: 1000,
  keys: 1_000_000,
  keyCharacters: 64_000_000,
  listedKeys: 20,
  buckets: 10_000,
  /** A histogram that counts more is scaled down. */
  drawnRequests: 100_000,

  // These are met only while a variant runs.
  inFlight: 50_000,
  attemptsOfOneRequest: 10_000,
  attempts: 30_000_000
} as const

export const count = (value: number): string => Math.round(value).toLocaleString("en-US")
