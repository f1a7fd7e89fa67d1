/**
 * The figures of a run, from its recording alone. All times are milliseconds since the load began.
 */
import type { Parameters } from "./parameters.js"

/** One request, as its user saw it. */
export interface Sample {
  readonly sentAtMillis: number
  /** Until the answer, good or bad, or until the user left. */
  readonly latencyMillis: number
  readonly ok: boolean
}

export interface Recording {
  readonly requests: ReadonlyArray<Sample>
  /** When each call reached the bank. */
  readonly bankCalls: ReadonlyArray<number>
}

/** Requests count in the second in which they were sent. */
export interface Second {
  readonly sent: number
  readonly succeeded: number
  readonly bankCalls: number
}

export interface Latency {
  readonly p50Millis: number
  readonly p99Millis: number
}

export interface Figures {
  readonly sent: number
  readonly succeeded: number
  /** Of all requests. A latency is `undefined` where there are none to measure. */
  readonly latency: Latency | undefined
  readonly successLatency: Latency | undefined
  /** Calls that reached the bank during the fault, for each request that was sent during it. */
  readonly bankCallsPerRequest: number
  /** All calls that reached the bank, for each request that succeeded. */
  readonly bankCallsPerSuccess: number
  /** From the end of the fault until service was back, or `undefined` if it never was. */
  readonly recoveryMillis: number | undefined
  readonly timeline: ReadonlyArray<Second>
}

const HEALTHY_SHARE = 0.9
const HEALTHY_SPAN_MILLIS = 1000

/** By nearest rank. */
const latencyOf = (requests: ReadonlyArray<Sample>): Latency | undefined => {
  const sorted = requests.map(({ latencyMillis }) => latencyMillis).toSorted((a, b) => a - b)
  const percentile = (percent: number) => sorted[Math.ceil((percent * sorted.length) / 100) - 1]!
  return sorted.length === 0 ? undefined : { p50Millis: percentile(50), p99Millis: percentile(99) }
}

const successes = (requests: ReadonlyArray<Sample>) => requests.filter(({ ok }) => ok)

const sentBetween = (requests: ReadonlyArray<Sample>, from: number, until: number) =>
  requests.filter(({ sentAtMillis }) => sentAtMillis >= from && sentAtMillis < until)

/**
 * Service is back with the first successful request from which 90% succeed, both in the next second and in all the
 * rest of the run. It counts from when that request was answered.
 */
const recoveryOf = (requests: ReadonlyArray<Sample>, { durationMillis, fault }: Parameters): number | undefined => {
  const isHealthy = (from: number, until: number) => {
    const sent = sentBetween(requests, from, until)
    return successes(sent).length >= HEALTHY_SHARE * sent.length
  }
  const first = successes(sentBetween(requests, fault.untilMillis, durationMillis - HEALTHY_SPAN_MILLIS))
    .toSorted((a, b) => a.sentAtMillis - b.sentAtMillis)
    .find(({ sentAtMillis: at }) => isHealthy(at, at + HEALTHY_SPAN_MILLIS) && isHealthy(at, durationMillis))
  return first === undefined ? undefined : first.sentAtMillis + first.latencyMillis - fault.untilMillis
}

export const figuresOf = ({ bankCalls, requests }: Recording, parameters: Parameters): Figures => {
  const between = (from: number, until: number): Second => {
    const sent = sentBetween(requests, from, until)
    const calls = bankCalls.filter((at) => at >= from && at < until)
    return { sent: sent.length, succeeded: successes(sent).length, bankCalls: calls.length }
  }
  const fault = between(parameters.fault.fromMillis, parameters.fault.untilMillis)
  return {
    sent: requests.length,
    succeeded: successes(requests).length,
    latency: latencyOf(requests),
    successLatency: latencyOf(successes(requests)),
    bankCallsPerRequest: fault.bankCalls / Math.max(1, fault.sent),
    bankCallsPerSuccess: bankCalls.length / Math.max(1, successes(requests).length),
    recoveryMillis: recoveryOf(requests, parameters),
    timeline: Array.from({ length: Math.ceil(parameters.durationMillis / 1000) }, (_, second) =>
      between(second * 1000, (second + 1) * 1000)
    )
  }
}
