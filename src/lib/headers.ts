/**
 * The headers that carry a call's deadline, attempt and priority between processes. A peer can send anything, so each
 * reader takes a value only if it fits its grammar in full, and otherwise acts as if the header were absent.
 */

/** Gives a header's value by its lower-case name. */
export type GetHeader = (name: string) => string | undefined

export const TIMEOUT_HEADER = "x-request-timeout-ms"
/** 1 for the first attempt. */
export const ATTEMPT_HEADER = "x-request-attempt"
export const PRIORITY_HEADER = "x-request-priority"
export const SHOULD_RETRY_HEADER = "x-should-retry"
export const RETRY_AFTER_HEADER = "retry-after"
export const RETRY_AFTER_MS_HEADER = "retry-after-ms"
export const IDEMPOTENCY_KEY_HEADER = "idempotency-key"

/** The share of the remaining time that a caller keeps back, for the answer to reach it in. */
export const DEFAULT_RESERVE = 0.1

/** A header that says how long the caller will wait. */
export type TimeoutHeader =
  "x-request-timeout-ms" | "grpc-timeout" | "connect-timeout-ms" | "x-envoy-expected-rq-timeout-ms"

export const timeoutHeaders: ReadonlyArray<TimeoutHeader> = [
  TIMEOUT_HEADER,
  "grpc-timeout",
  "connect-timeout-ms",
  "x-envoy-expected-rq-timeout-ms"
]

const MAX_GRPC_VALUE = 99_999_999
const MAX_MILLIS_VALUE = 9_999_999_999

const grpcUnitMillis = { n: 1e-6, u: 1e-3, m: 1, S: 1000, M: 60_000, H: 3_600_000 } as const

const parseTimeoutMillis = (header: TimeoutHeader, value: string): number | undefined => {
  if (header === "grpc-timeout") {
    const [, digits, unit] = /^(\d{1,8})([HMSmun])$/.exec(value) ?? []
    return unit === undefined ? undefined : Number(digits) * grpcUnitMillis[unit as keyof typeof grpcUnitMillis]
  }
  if (!(header === "connect-timeout-ms" ? /^\d{1,10}$/ : /^\d{1,15}$/).test(value)) return undefined
  return header === "x-envoy-expected-rq-timeout-ms" && Number(value) === 0 ? Infinity : Number(value)
}

/**
 * The shortest time that any of the four deadline headers gives. 0 means spent, except from Envoy, where it means no
 * limit. A header that came twice, and so is joined with commas, counts with each of its values.
 */
export const readTimeoutMillis = (get: GetHeader): number | undefined => {
  let shortest = Infinity
  for (const header of timeoutHeaders) {
    const values = get(header)?.split(",")
    if (values === undefined) continue
    const times = values.map((value) => parseTimeoutMillis(header, value.trim()))
    // Otherwise "1,000" would be a spent deadline.
    if (times.includes(undefined) || values.slice(1).some((value) => /^\d/.test(value))) continue
    for (const millis of times) shortest = Math.min(shortest, millis!)
  }
  return shortest === Infinity ? undefined : shortest
}

/**
 * The value of a deadline header, in whole milliseconds rounded down. It is never 0, which Envoy reads as unlimited.
 * `grpc-timeout` takes the finest unit that fits its eight digits, and rounds a coarser one up, as gRPC does.
 */
export const formatTimeout = (header: TimeoutHeader, millis: number): string => {
  const whole = millis >= 1 ? Math.floor(millis) : 1
  if (header !== "grpc-timeout") return String(Math.min(whole, MAX_MILLIS_VALUE))
  for (const unit of ["m", "S", "M", "H"] as const) {
    const value = Math.ceil(whole / grpcUnitMillis[unit])
    if (value <= MAX_GRPC_VALUE) return `${value}${unit}`
  }
  return `${MAX_GRPC_VALUE}H`
}

const priorities = ["critical", "high", "normal", "low"] as const

export const readPriority = (get: GetHeader): (typeof priorities)[number] | undefined => {
  const value = get(PRIORITY_HEADER)?.trim().toLowerCase()
  return priorities.find((level) => level === value)
}

/** What `x-should-retry` or Stripe's `stripe-should-retry` says, if it is `true` or `false`. */
export const readShouldRetry = (get: GetHeader): boolean | undefined => {
  const value = (get(SHOULD_RETRY_HEADER) ?? get("stripe-should-retry"))?.trim().toLowerCase()
  return value === "true" ? true : value === "false" ? false : undefined
}
