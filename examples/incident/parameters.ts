/**
 * Everything that defines the incident. Every run gets the same load, the same fault and the same time limits.
 */

/** How one service calls the next. */
export interface Hop {
  readonly attemptTimeoutMillis: number
  /** Attempts after the first. */
  readonly retries: number
}

export interface Parameters {
  /** Requests arrive evenly at this rate, whether or not answers come. */
  readonly requestsPerSecond: number
  /** The load lasts this long. */
  readonly durationMillis: number
  /** A user leaves after waiting this long. */
  readonly patienceMillis: number
  /** The gateway's calls to the payment service. */
  readonly gateway: Hop
  /** The payment service's calls to the bank. */
  readonly payments: Hop
  readonly bank: {
    /** Calls beyond this many wait their turn, first come, first served. */
    readonly connections: number
    readonly serviceMillis: number
  }
  /** Work that the bank starts in this span takes `serviceMillis` instead of its usual time. */
  readonly fault: { readonly fromMillis: number; readonly untilMillis: number; readonly serviceMillis: number }
}

/**
 * The healthy bank can serve 40 calls a second, and the slow one 5. The scale is small so that the bank's pool is the
 * bottleneck, and not the CPU of a laptop that runs all three services.
 */
export const parameters: Parameters = {
  requestsPerSecond: 15,
  durationMillis: 15_000,
  patienceMillis: 4000,
  gateway: { attemptTimeoutMillis: 1800, retries: 2 },
  payments: { attemptTimeoutMillis: 500, retries: 2 },
  bank: { connections: 4, serviceMillis: 100 },
  fault: { fromMillis: 3000, untilMillis: 8000, serviceMillis: 800 }
}
