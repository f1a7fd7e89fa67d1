/**
 * What a response says about when to come back: `Retry-After` and its relatives, and the rate-limit headers. A value
 * that does not fit its grammar counts as absent. `wallMillis` is the time since the epoch on the reader's clock.
 */
import { type GetHeader, RETRY_AFTER_HEADER, RETRY_AFTER_MS_HEADER, readShouldRetry } from "./headers.js"

const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
const MONTH = `(?<month>${MONTHS.join("|")})`
const TIME = String.raw`(?<hour>[01]\d|2[0-3]):(?<minute>[0-5]\d):(?<second>[0-5]\d|60)`

/** RFC 9110's three forms. `Date.parse` would read the last in local time, and "soon 5" as a date. */
const dateForms = [
  String.raw`^[A-Z][a-z]{2}, (?<day>\d\d) ${MONTH} (?<year>\d{4}) ${TIME} GMT$`,
  String.raw`^[A-Z][a-z]{2,5}day, (?<day>\d\d)-${MONTH}-(?<year>\d\d) ${TIME} GMT$`,
  String.raw`^[A-Z][a-z]{2} ${MONTH} {1,2}(?<day>\d{1,2}) ${TIME} (?<year>\d{4})$`
].map((form) => new RegExp(form))

/** A year of two digits is the latest that lies at most 50 years ahead. */
const fullYear = (digits: string, wallMillis: number): number => {
  if (digits.length === 4) return Number(digits)
  const latest = new Date(wallMillis).getUTCFullYear() + 50
  return latest - ((latest - Number(digits)) % 100)
}

const parseDate = (value: string | undefined, wallMillis: number): number | undefined => {
  const parts = dateForms.map((form) => form.exec(value?.trim() ?? "")?.groups).find((groups) => groups !== undefined)
  if (parts === undefined) return undefined
  const midnight = Date.UTC(fullYear(parts.year!, wallMillis), MONTHS.indexOf(parts.month!), Number(parts.day))
  if (new Date(midnight).getUTCDate() !== Number(parts.day)) return undefined
  return midnight + ((Number(parts.hour) * 60 + Number(parts.minute)) * 60 + Number(parts.second)) * 1000
}

const parseNumber = (value: string | undefined): number | undefined =>
  value !== undefined && /^\d+(\.\d+)?$/.test(value.trim())
    ? Math.min(Number(value), Number.MAX_SAFE_INTEGER)
    : undefined

/** An instant is on the server's clock, so the wait is measured from the response's `Date` if that is plausible. */
const millisUntil = (instant: number, get: GetHeader, wallMillis: number): number => {
  const sentAt = parseDate(get("date"), wallMillis)
  return Math.max(0, instant - (sentAt !== undefined && sentAt <= instant ? sentAt : wallMillis))
}

/** The wait in `retry-after-ms` or Azure's `x-ms-retry-after-ms`, or else in `Retry-After`. */
export const readRetryAfterMillis = (get: GetHeader, wallMillis: number): number | undefined => {
  const millis = parseNumber(get(RETRY_AFTER_MS_HEADER)) ?? parseNumber(get("x-ms-retry-after-ms"))
  const value = get(RETRY_AFTER_HEADER)
  if (millis !== undefined || value === undefined) return millis
  const instant = parseDate(value, wallMillis)
  if (instant !== undefined) return millisUntil(instant, get, wallMillis)
  // A proxy may add its own header to the server's, and the two are then joined with a comma.
  const seconds = value.split(", ").map(parseNumber)
  return seconds.includes(undefined)
    ? undefined
    : seconds.reduce<number>((most, each) => Math.max(most, each!), 0) * 1000
}

/**
 * The least wait before a request is repeated: the one that the response asks for, or else the reset of a quota that it
 * reports as spent. It is `Infinity` if the response forbids a retry.
 */
export const readRetryWaitMillis = (get: GetHeader, wallMillis: number): number | undefined =>
  readShouldRetry(get) === false
    ? Infinity
    : (readRetryAfterMillis(get, wallMillis) ?? readQuotaWaitMillis(get, wallMillis))

/** No window is thirty years long, so a larger number of seconds counts from the epoch. */
const EPOCH_SECONDS = 1e9
const EPOCH_MILLIS = 1e12

const unitMillis = { h: 3_600_000, m: 60_000, s: 1000, ms: 1, us: 1e-3, µs: 1e-3, ns: 1e-6 } as const
const DURATION_PART = /(\d{1,15}(?:\.\d{1,15})?)(h|ms|m|s|us|µs|ns)/gy

/** A duration as Go prints it, such as `6m0s` or `250ms`. */
const parseDuration = (value: string): number | undefined => {
  const parts = [...value.matchAll(DURATION_PART)]
  if (value === "" || parts.map(([part]) => part).join("") !== value) return undefined
  return parts.reduce((sum, [, count, unit]) => sum + Number(count) * unitMillis[unit as keyof typeof unitMillis], 0)
}

const ISO_INSTANT = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)$/i

/** The wait until a reset, which is a number of seconds, a duration, an epoch time or a date. */
const parseReset = (value: string, get: GetHeader, wallMillis: number): number | undefined => {
  const number = parseNumber(value)
  if (number !== undefined) {
    if (number < EPOCH_SECONDS) return number * 1000
    return millisUntil(number < EPOCH_MILLIS ? number * 1000 : number, get, wallMillis)
  }
  const instant = ISO_INSTANT.test(value) ? Date.parse(value) : parseDate(value, wallMillis)
  return instant === undefined || Number.isNaN(instant) ? parseDuration(value) : millisUntil(instant, get, wallMillis)
}

/** The pairs of headers that give what remains of a quota and its reset. `*` stands for those two words. */
const quotaHeaders = [
  "ratelimit-*",
  "x-rate-limit-*",
  // OpenAI, and the many APIs that follow it.
  ...["requests", "tokens", "project-tokens"].map((unit) => `x-ratelimit-*-${unit}`),
  ...["minute", "hour", "day"].flatMap((per) => [`x-ratelimit-*-requests-${per}`, `x-ratelimit-*-tokens-${per}`]),
  ...["requests", "tokens", "input-tokens", "output-tokens"].map((unit) => `anthropic-ratelimit-${unit}-*`)
].map((name) => [name.replace("*", "remaining"), name.replace("*", "reset")] as const)

type Quota = readonly [remaining: string | undefined, reset: string | undefined]

const parametersOf = (text: string, separator: string): Map<string, string | undefined> =>
  new Map(text.split(separator).map((each) => each.trim().split("=", 2) as [string, string | undefined]))

/** `RateLimit` as the IETF drafts write it: `"name";r=0;t=30`, `"name";a=0;w=30`, or `remaining=0, reset=30`. */
const quotasOf = (value: string): ReadonlyArray<Quota> => {
  const unquoted = value.replace(/"(?:[^"\\]|\\.)*"?/g, "")
  const older = parametersOf(unquoted, ",")
  const items = unquoted.split(",").map((item): Quota => {
    const parameters = parametersOf(item, ";")
    return [parameters.get("r") ?? parameters.get("a"), parameters.get("t") ?? parameters.get("w")]
  })
  return [...items, [older.get("remaining"), older.get("reset")]]
}

/** The longest wait for any quota that the rate-limit headers report as spent. */
export const readQuotaWaitMillis = (get: GetHeader, wallMillis: number): number | undefined => {
  const quotas: ReadonlyArray<Quota> = [
    ...quotasOf(get("ratelimit") ?? ""),
    [get("x-ratelimit-remaining"), get("x-ratelimit-reset-after") ?? get("x-ratelimit-reset")],
    ...quotaHeaders.map(([remaining, reset]): Quota => [get(remaining), get(reset)])
  ]
  const waits = quotas.flatMap(([remaining, reset = ""]) =>
    (parseNumber(remaining) ?? 1) >= 1 ? [] : (parseReset(reset.trim(), get, wallMillis) ?? [])
  )
  return waits.length === 0 ? undefined : waits.reduce((longest, each) => Math.max(longest, each))
}
