import { describe, expect, it } from "@effect/vitest"
import { Duration } from "effect"
import fc from "fast-check"
import * as Yaml from "yaml"
import { showMillis } from "../../src/lib/showMillis.js"
import { fixture, one, problemsOf, servicesOf } from "./support.js"

const millisOf = (written: string) => servicesOf(one(`read_timeout: ${written}`)).a!.read_timeout
const said = (input: unknown) => problemsOf(input).map(({ message, path }) => `${path}: ${message}`)
const inheriting = (defaults: string, own: string) => servicesOf(`defaults: { ${defaults} }\n${one(own)}`).a

describe("durations", () => {
  it.each([
    ["500ms", 500],
    ["1.5s", 1500],
    ["1.1s", 1100],
    [".5s", 500],
    ["1m30s", 90_000],
    ["1h2m3s4ms", 3_723_004],
    ["1500us", 1.5],
    ["1500µs", 1.5],
    ["2000000ns", 2],
    ["5 seconds", 5000],
    ["1 minute", 60_000],
    ["250 millis", 250],
    ["1.5 hours", 5_400_000],
    ["1 week", 604_800_000],
    ["infinite", Infinity]
  ])("reads %s", (written, millis) => expect(millisOf(written)).toBe(millis))

  it("reads whatever Effect or the explanation writes", () =>
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 2 ** 40 }), (millis) => {
        expect([millisOf(Duration.format(BigInt(millis) * 1_000_000n)), millisOf(showMillis(millis))]).toEqual([
          millis,
          millis
        ])
      }),
      { seed: 1 }
    ))

  it.each([
    ["5", "must have a unit"],
    ["'5'", "must have a unit"],
    ["0", "must have a unit"],
    ["-5s", "must not be negative"],
    ["-5 seconds", "must not be negative"],
    ["0s", "must be above zero"],
    ["1m30", "must be a duration"],
    ["5M", "must be a duration"],
    ["'1,5s'", "must be a duration"],
    [".nan", "must be a duration"],
    ["[5s]", "must be a duration"],
    ["null", "but is empty"]
  ])("refuses %s", (written, message) =>
    expect(problemsOf(one(`read_timeout: ${written}`))).toMatchObject([
      { path: "services.a.read_timeout", line: 2, message: expect.stringContaining(message) }
    ])
  )
})

describe("inheritance", () => {
  it("keeps the other fields when a service overrides one, at any depth", () =>
    expect(
      inheriting(
        "read_timeout: 1s, retry: { times: 2, backoff: { base: 1s, max: 5s } }",
        "retry: { backoff: { max: 9s } }"
      )
    ).toEqual({ read_timeout: 1000, retry: { times: 2, backoff: { base: 1000, max: 9000 } } }))

  it("gives all of the defaults to a service that is only named", () =>
    expect(servicesOf("defaults: { timeout: 1s }\nservices:\n  a:\n")).toEqual({ a: { timeout: 1000 } }))

  it("switches a stage off with false, and keeps it with true", () =>
    expect(inheriting("retry: { times: 2 }, breaker: { probes: 2 }", "retry: false, breaker: true")).toEqual({
      retry: false,
      breaker: { probes: 2 }
    }))

  it("starts a stage afresh with inherit: false", () =>
    expect(inheriting("breaker: { failure_rate: 0.5, window: 1m }", "breaker: { inherit: false, probes: 2 }")).toEqual({
      breaker: { probes: 2 }
    }))

  it.each([
    ["overall_timeout: 1s", "timeout: 2s", { timeout: 2000 }],
    [
      "concurrency: { limit: 5, queue: 3 }",
      "concurrency: { max_limit: 9 }",
      { concurrency: { max_limit: 9, queue: 3 } }
    ],
    [
      "rate_limit: { limit: 5, per: 1s, burst: 9 }",
      "rate_limit: { algorithm: sliding-log }",
      { rate_limit: { algorithm: "sliding-log", limit: 5, per: 1000 } }
    ],
    [
      "rate_limit: { limit: 5, per: 1s }",
      "rate_limit: { limits: [{ limit: 1, per: 1s }] }",
      { rate_limit: { limits: [{ limit: 1, per: 1000 }] } }
    ]
  ])("drops the keys of the form in %s when a service says %s", (defaults, own, result) =>
    expect(inheriting(defaults, own)).toEqual(result)
  )
})

describe("problems", () => {
  it("are all reported at once, each with its path and line", () => {
    const text = [
      "defaults:",
      "  conect_timeout: 5s",
      "services:",
      "  a:",
      "    read_timeout: 5",
      "    retry:",
      "      times: 1",
      "      backoff: { base: 2s, max: 1s }",
      "    hedge: { after: { percentil: 0.5 }, times: 1.5 }",
      "  b:",
      "    rate_limit: {}",
      "    concurrency: { limit: 1, max_limit: 2 }",
      "  a2: 5",
      "  b: {}",
      "version: 2"
    ].join("\n")
    expect(problemsOf(text).map(({ line, nearest, path }) => [line, path, nearest])).toEqual([
      [2, "defaults.conect_timeout", "connect_timeout"],
      [5, "services.a.read_timeout", undefined],
      [8, "services.a.retry.backoff.max", undefined],
      [9, "services.a.hedge.after.percentil", "percentile"],
      [9, "services.a.hedge.times", undefined],
      [11, "services.b.rate_limit.limit", undefined],
      [11, "services.b.rate_limit.per", undefined],
      [12, "services.b.concurrency.max_limit", undefined],
      [13, "services.a2", undefined],
      [14, "services.b", undefined],
      [15, "version", undefined]
    ])
  })

  it.each([
    ["readTimeout", "read_timeout"],
    ["retries", "retry"],
    ["circuit_breaker", "breaker"],
    ["rate-limit", "rate_limit"],
    ["overal_timeout", "overall_timeout"]
  ])("suggest for %s the key %s", (given, nearest) =>
    expect(problemsOf(one(`${given}: 1s`))).toMatchObject([{ nearest }])
  )

  it("name a fault in the defaults once, however many services inherit it", () =>
    expect(said("defaults: { retry: { times: -1 } }\nservices: { a: {}, b: {} }")).toHaveLength(1))

  it("name the service that an inherited value does not suit", () =>
    expect(
      said(`defaults: { retry: { times: 1, backoff: { max: 1s } } }\n${one("retry: { backoff: { base: 2s } }")}`)
    ).toEqual([`defaults.retry.backoff.max: must be a duration, at least 2000 ms, but is "1s" (for a)`]))

  it("point into the anchor that a bad value came from", () =>
    expect(problemsOf("x-base: &base\n  timeout: 5\nservices:\n  a:\n    <<: *base\n")).toMatchObject([
      { path: "services.a.timeout", line: 2 }
    ]))

  it.each([
    ["", "is empty"],
    ["# nothing\n", "is empty"],
    ["- a", "must be a mapping"],
    ["defaults: {}", "services: is missing"],
    ["services:\n\ta: {}", "not tabs"],
    ["services: {}\n---\nservices: {}", "a second document"],
    ["```yaml\nservices: {}\n```", "code fence"],
    ["s\0e\0r\0", "not UTF-8"],
    ["services: &a\n  b: *a", "no anchor &a"],
    ["services: { __proto__: {} }", "cannot be a key"],
    ["services: { a: { <<: 5 } }", "must be given a mapping"],
    ["services: { a: !Ref b }", "!Ref"],
    [one("retry: { times: '2' }"), "the quoted text"]
  ])("name the cause in %j", (text, cause) => expect(said(text).join("\n")).toContain(cause))

  it("are all that any value at all can cause", () => {
    const keys = ["retry", "times", "backoff", "base", "max", "budget", "capacity", "hedge", "after", "breaker"]
    const more = ["window", "calls", "open_for", "rate_limit", "limit", "limits", "per", "concurrency", "threshold"]
    const { value } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 3 },
        fc.constantFrom<unknown>(null, true, false, 0, 1, 0.5, "1s", "0s", "infinite", [], [{}]),
        fc.dictionary(fc.constantFrom(...keys, ...more, "attempt_timeout", "jitter"), tie("value"), { maxKeys: 2 })
      )
    }))
    const check = (defaults: unknown, a: unknown) => {
      for (const { message } of problemsOf({ defaults, services: { a } })) expect(message).not.toContain("undefined")
    }
    fc.assert(fc.property(value, value, check), { seed: 1, numRuns: 2000 })
  })
})

describe("a file as people save it", () => {
  it.each<[string, (text: string) => string]>([
    ["with CRLF", (text) => text.replaceAll("\n", "\r\n")],
    ["with CR", (text) => text.replaceAll("\n", "\r")],
    ["with a BOM", (text) => `\uFEFF${text}`],
    ["with comments and trailing spaces", (text) => text.replaceAll("\n", " # é  \n")],
    ["with no-break spaces", (text) => text.replaceAll(" ", "\u00A0")],
    ["with document markers", (text) => `---\n${text}...\n`],
    ["as JSON with tabs", (text) => JSON.stringify({ $schema: "schema.json", ...Yaml.parse(text) }, undefined, "\t")],
    [
      "with an anchor",
      (text) => `x-slow: &slow { overall_timeout: 30s }\n${text.replace("overall_timeout: 30s", "<<: *slow")}`
    ]
  ])("means the same %s", (_, change) => expect(servicesOf(change(fixture))).toEqual(servicesOf(fixture)))

  it("lets a mapping's own keys, and then the earlier merge, win", () =>
    expect(
      servicesOf(
        "x-1: &p { timeout: 1s, read_timeout: 1s }\nx-2: &q { timeout: 2s, write_timeout: 2s }\n" +
          one("read_timeout: 3s, <<: [*p, *q]")
      ).a
    ).toEqual({ timeout: 1000, read_timeout: 3000, write_timeout: 2000 }))

  it("keeps names as they are written", () =>
    expect(Object.keys(servicesOf("services: { 007: {}, constructor: {}, no: {} }"))).toEqual([
      "007",
      "constructor",
      "no"
    ]))
})

describe("limits", () => {
  const numbered = (count: number, line: (index: number) => string) =>
    Array.from({ length: count }, (_, i) => line(i)).join("\n")

  it("allow 1,000 services that share one anchor", () =>
    expect(
      Object.keys(servicesOf(`x-a: &a { timeout: 1s }\nservices:\n${numbered(1000, (i) => `  s${i}: *a`)}`))
    ).toHaveLength(1000))

  it.each([
    ["size", `# ${"x".repeat(1024 * 1024)}`, "limit of 1 MiB"],
    ["lines", "\n".repeat(50_001), "limit of 50000 lines"],
    [
      "aliases",
      `x-0: &a0 [1]\n${numbered(40, (i) => `x-${i + 1}: &a${i + 1} [*a${i}, *a${i}, *a${i}]`)}`,
      "limit of 50000 values"
    ],
    ["flow depth", "[".repeat(100_000), "limit of 32 levels"],
    ["block depth", numbered(40, (i) => `${" ".repeat(i)}a:`), "limit of 32 levels"],
    ["services", `services:\n${numbered(1001, (i) => `  s${i}:`)}`, "the limit is 1000"]
  ])("refuse too much of %s", (_, text, message) => expect(said(text)).toEqual([expect.stringContaining(message)]))
})
