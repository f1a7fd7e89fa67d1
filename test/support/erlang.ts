/**
 * A single queue that theory has solved, to hold the simulator against.
 */
import type { Scenario } from "effect-resilience/testing"

export interface Queue {
  readonly workers: number
  /** The share of the time that a worker is busy. */
  readonly utilisation: number
}

const SERVICE_MILLIS = 10

/** The mean wait in an M/M/c queue, by Erlang's C formula. */
export const erlangWaitMillis = ({ utilisation, workers }: Queue): number => {
  const offered = workers * utilisation
  let blocking = 1
  for (let count = 1; count <= workers; count++) blocking = (offered * blocking) / (count + offered * blocking)
  const mustWait = blocking / (1 - utilisation * (1 - blocking))
  return (mustWait * SERVICE_MILLIS) / (workers - offered)
}

export const queueScenario = ({ utilisation, workers }: Queue, requests: number): Scenario.Scenario => {
  const rate = (1000 * workers * utilisation) / SERVICE_MILLIS
  return {
    duration: (1000 * requests) / rate,
    services: { queue: { workers, latency: { distribution: "exponential", mean: SERVICE_MILLIS } } },
    load: [{ service: "queue", rate }]
  }
}
