/**
 * When requests arrive. The instants are made one at a time, so a long run holds none of them.
 */
import { type Rng, exponential } from "./random.js"

/** Requests at a rate that changes in a straight line. One that takes no time is a burst. */
export interface Flow {
  readonly fromMillis: number
  readonly untilMillis: number
  /** How many are expected in all. */
  readonly requests: number
  /** The rate at the start over the mean rate: 1 if it is steady, 0 if it rises from nothing, 2 if it falls to nothing. */
  readonly head: number
}

export const flowOf = (fromMillis: number, untilMillis: number, firstRate: number, lastRate: number): Flow => {
  const meanRate = (firstRate + lastRate) / 2
  const requests = (meanRate * (untilMillis - fromMillis)) / 1000
  return { fromMillis, untilMillis, requests, head: meanRate === 0 ? 1 : firstRate / meanRate }
}

/** Keeps a total such as 0.1 × 30 from admitting one request more. */
const ROUNDING = 1e-9

/** Steps along the expected count, and solves for the instant at which the flow has brought that many. */
export function* arrivalsOf(flow: Flow, pattern: "poisson" | "even", rng: Rng): Generator<number, void> {
  const { fromMillis, head, requests, untilMillis } = flow
  const isRandom = pattern === "poisson" && untilMillis > fromMillis
  const step = () => (isRandom ? exponential(rng) : 1)
  for (let brought = isRandom ? step() : 0; brought < requests - ROUNDING; brought += step()) {
    const divisor = requests * (head + Math.sqrt(head * head + (4 * (1 - head) * brought) / requests))
    yield brought === 0 ? fromMillis : fromMillis + (2 * brought * (untilMillis - fromMillis)) / divisor
  }
}
