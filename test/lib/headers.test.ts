import { describe, expect, it } from "@effect/vitest"
import fc from "fast-check"
import { readQuotaWaitMillis, readRetryAfterMillis, readRetryWaitMillis } from "../../src/lib/retryAfter.js"
import {
  formatTimeout,
  readPriority,
  readShouldRetry,
  readTimeoutMillis,
  timeoutHeaders
} from "../../src/lib/headers.js"

const from = (headers: Record<string, string>) => (name: string) => headers[name]
const NOW = Date.UTC(2026, 10, 6, 8, 49, 32)

describe("deadline headers", () => {
  it.each([
    [{}, undefined],
    [{ "x-request-timeout-ms": "250" }, 250],
    [{ "x-request-timeout-ms": "0" }, 0],
    [{ "x-request-timeout-ms": "900, 300" }, 300],
    [{ "x-envoy-expected-rq-timeout-ms": "0" }, undefined],
    [{ "x-envoy-expected-rq-timeout-ms": "0", "x-request-timeout-ms": "250" }, 250],
    [{ "grpc-timeout": "2S" }, 2000],
    [{ "grpc-timeout": "1500u" }, 1.5],
    [{ "grpc-timeout": "0n" }, 0],
    [{ "grpc-timeout": "123456789m" }, undefined],
    [{ "connect-timeout-ms": "9999999999" }, 9_999_999_999],
    [{ "connect-timeout-ms": "19999999999" }, undefined],
    [{ "x-request-timeout-ms": "900", "grpc-timeout": "1M", "x-envoy-expected-rq-timeout-ms": "700" }, 700],
    [{ "x-request-timeout-ms": "-1", "connect-timeout-ms": "40" }, 40]
  ])("reads %j as %s", (headers, millis) => expect(readTimeoutMillis(from(headers))).toBe(millis))

  it.each(["", " ", "-5", "+5", "1e3", "0x10", "1.5", "5ms", "NaN", "Infinity", "1,000", "5 5", "٥"])(
    "ignores %j",
    (value) => expect(readTimeoutMillis(() => value)).toBeUndefined()
  )

  it("writes 100,000,000 s for gRPC as 1666667M", () => expect(formatTimeout("grpc-timeout", 1e11)).toBe("1666667M"))

  it("writes what reads back as the same whole time, and never as 0", () =>
    fc.assert(
      fc.property(fc.constantFrom(...timeoutHeaders), fc.double(), (header, millis) => {
        const read = readTimeoutMillis(from({ [header]: formatTimeout(header, millis) }))
        expect(read).toBeGreaterThanOrEqual(1)
        if (millis >= 1 && millis < 1e8) expect(read).toBe(Math.floor(millis))
      }),
      { seed: 1, numRuns: 2000 }
    ))

  it("reads only the four priorities", () => {
    expect(["critical", " High ", "urgent", "constructor"].map((value) => readPriority(() => value))).toEqual([
      "critical",
      "high",
      undefined,
      undefined
    ])
  })
})

describe("Retry-After", () => {
  it.each([
    ["0", 0],
    ["120", 120_000],
    ["2, 5", 5000],
    ["Fri, 06 Nov 2026 08:49:37 GMT", 5000],
    ["Friday, 06-Nov-26 08:49:37 GMT", 5000],
    ["Fri Nov  6 08:49:37 2026", 5000],
    ["Sunday, 06-Nov-94 08:49:37 GMT", 0],
    ["Tue, 31 Nov 2026 08:49:37 GMT", undefined],
    ["soon", undefined],
    ["soon 5", undefined],
    ["-1", undefined],
    ["", undefined]
  ])("reads %j as %s", (value, millis) =>
    expect(readRetryAfterMillis(from({ "retry-after": value }), NOW)).toBe(millis)
  )

  it("prefers retry-after-ms, unless that is malformed", () => {
    expect(readRetryAfterMillis(from({ "retry-after": "9", "retry-after-ms": "12.5" }), NOW)).toBe(12.5)
    expect(readRetryAfterMillis(from({ "retry-after": "9", "retry-after-ms": "x" }), NOW)).toBe(9000)
  })

  it("measures a date on the server's clock, however wrong ours is", () =>
    fc.assert(
      fc.property(fc.integer({ min: 0, max: 4e9 }), fc.nat(1e6), (serverSeconds, waitSeconds) => {
        const date = (seconds: number) => new Date(seconds * 1000).toUTCString()
        const headers = { date: date(serverSeconds), "retry-after": date(serverSeconds + waitSeconds) }
        expect(readRetryAfterMillis(from(headers), NOW)).toBe(waitSeconds * 1000)
      }),
      { seed: 2 }
    ))

  it("measures a date on our clock when the response's Date is later than it", () => {
    const [retryAt, date] = [5000, 3_600_000].map((millis) => new Date(NOW + millis).toUTCString())
    expect(readRetryAfterMillis(from({ "retry-after": retryAt, date }), NOW)).toBe(5000)
  })

  it("outranks the reset of a spent quota, which serves where it is absent", () => {
    const spent = { ratelimit: '"default";r=0;t=30' }
    expect(readRetryWaitMillis(from({ ...spent, "retry-after": "2" }), NOW)).toBe(2000)
    expect(readRetryWaitMillis(from(spent), NOW)).toBe(30_000)
  })

  it("is infinite after x-should-retry: false", () =>
    expect(readRetryWaitMillis(from({ "retry-after": "1", "x-should-retry": "false" }), NOW)).toBe(Infinity))
})

describe("rate-limit headers", () => {
  it.each([
    [{ ratelimit: '"default";r=0;t=30' }, 30_000],
    [{ ratelimit: '"default";a=0;w=30' }, 30_000],
    [{ ratelimit: '"default";r=50;t=30' }, undefined],
    [{ ratelimit: '"second";r=0;t=1, "day";r=9;t=900, "hour"; r=0; t=60; pk=:YWJj=:' }, 60_000],
    [{ ratelimit: '"hour";r=0;t=60, "second";r=0;t=1' }, 60_000],
    [{ ratelimit: '"a;r=0;t=99,\\"";r=3;t=1' }, undefined],
    [{ ratelimit: "limit=10, remaining=0, reset=7" }, 7000],
    [{ "ratelimit-remaining": "0", "ratelimit-reset": "4" }, 4000],
    [{ "x-ratelimit-remaining": "0", "x-ratelimit-reset": "4" }, 4000],
    [{ "x-ratelimit-remaining": "0", "x-ratelimit-reset": String(NOW / 1000 + 8) }, 8000],
    [{ "x-ratelimit-remaining": "0", "x-ratelimit-reset": String(NOW + 8000) }, 8000],
    [{ "x-ratelimit-remaining": "0", "x-ratelimit-reset": "2026-11-06T08:50Z" }, 28_000],
    [{ "x-ratelimit-remaining": "0", "x-ratelimit-reset": "9", "x-ratelimit-reset-after": "1.5" }, 1500],
    [{ "x-rate-limit-remaining": "0", "x-rate-limit-reset": String(NOW / 1000 + 8) }, 8000],
    [{ "x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "1h6m0.5s" }, 3_960_500],
    [{ "x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "250ms" }, 250],
    [{ "x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "5s later" }, undefined],
    [{ "x-ratelimit-remaining-tokens": "-1", "x-ratelimit-reset-tokens": "1s" }, undefined],
    [{ "x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-requests": "1s" }, undefined],
    [{ "x-ratelimit-remaining-tokens-minute": "0", "x-ratelimit-reset-tokens-minute": "11.5" }, 11_500],
    [
      { "anthropic-ratelimit-tokens-remaining": "0", "anthropic-ratelimit-tokens-reset": "2026-11-06T09:49:35+01:00" },
      3000
    ],
    [
      { "anthropic-ratelimit-tokens-remaining": "0", "anthropic-ratelimit-tokens-reset": "2026-13-06T08:49:35Z" },
      undefined
    ],
    [{ "x-ratelimit-remaining": "", "x-ratelimit-reset": "4" }, undefined]
  ])("reads %j as a wait of %s", (headers, millis) => expect(readQuotaWaitMillis(from(headers), NOW)).toBe(millis))
})

it("no header value crashes a parser, or yields NaN or a negative or infinite time", () => {
  const pieces = ['"', "\\", ";r=0", ";t=", ", ", ",", "=", ".", "-", "e", "0", "7", "9".repeat(400), "S", "n", " "]
  const value = fc.oneof(
    fc.string({ unit: "binary" }),
    fc.array(fc.constantFrom(...pieces, "remaining=0", "reset="), { maxLength: 6 }).map((parts) => parts.join("")),
    fc.date().map((date) => date.toUTCString()),
    fc.double().map(String),
    fc.constant(undefined)
  )
  fc.assert(
    fc.property(fc.func(value), fc.nat(), (get, wallSeconds) => {
      const wall = wallSeconds * 1000
      for (const millis of [readTimeoutMillis(get), readRetryAfterMillis(get, wall), readQuotaWaitMillis(get, wall)]) {
        expect(millis === undefined || (Number.isFinite(millis) && millis >= 0)).toBe(true)
      }
      expect([true, false, undefined]).toContain(readShouldRetry(get))
    }),
    { seed: 3, numRuns: 2000 }
  )
})
