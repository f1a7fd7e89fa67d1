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

/** An instant is on the server's clock, so it is measured from the response's `Date` where that makes sense. */
const millisUntil = (instant: number, get: GetHeader, wallMillis: number): number => {
  const sentAt = parseDate(get("date"), wallMillis)
  return Math.max(0, instant - (sentAt !== undefined && sentAt <= instant ? sentAt : wallMillis))
}

/** The wait in `retry-after-ms`, or else in `Retry-After`. */
export const readRetryAfterMillis = (get: GetHeader, wallMillis: number): number | undefined => {
  const millis = parseNumber(get(RETRY_AFTER_MS_HEADER))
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

/** The least wait before a request is repeated, which is `Infinity` if the response forbids that. */
export const readRetryWaitMillis = (get: GetHeader, wallMillis: number): number | undefined =>
  readShouldRetry(get) === false ? Infinity : readRetryAfterMillis(get, wallMillis)

/** No window is thirty years long, so a larger number of seconds counts from the epoch. */
const EPOCH_SECONDS = 1e9
const EPOCH_MILLIS = 1e12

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
    [get("ratelimit-remaining"), get("ratelimit-reset")],
    [get("x-ratelimit-remaining"), get("x-ratelimit-reset")]
  ]
  let longest: number | undefined
  for (const [remaining, reset] of quotas) {
    const seconds = parseNumber(reset)
    if (seconds === undefined || (parseNumber(remaining) ?? 1) >= 1) continue
    const millis = seconds < EPOCH_MILLIS ? seconds * 1000 : seconds
    longest = Math.max(longest ?? 0, seconds < EPOCH_SECONDS ? millis : millisUntil(millis, get, wallMillis))
  }
  return longest
}
