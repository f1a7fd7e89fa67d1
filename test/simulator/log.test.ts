import { afterAll, describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { gzipSync } from "node:zlib"
import { type LogOptions, readLog } from "../../src/simulator/replay/log.js"

const folder = mkdtempSync(join(tmpdir(), "log-"))
afterAll(() => rmSync(folder, { recursive: true }))

type Requests = Array<readonly [number, number, number, string]>

/** Each request as its time, duration, outcome and key, or else the message. */
const read = (content: string | Buffer, options?: LogOptions) => {
  writeFileSync(join(folder, "log"), content)
  return Effect.runPromise(
    Effect.match(readLog(join(folder, "log"), options), {
      onFailure: ({ message }) => message.slice(folder.length + 1),
      onSuccess: ({ durations, keyNames, keys, outcomes, times }) =>
        Array.from(times, (time, row) => [time, durations[row]!, outcomes[row]!, keyNames[keys[row]!]!] as const)
    })
  )
}

const expected = [
  [0, 12.5, 1, "acme"],
  [1250, 1500, 0, "Müller"],
  [2000, 40, 1, ""]
]
const HEADER = "time,duration_ms,status,key"
const iso = ["2026-03-12T23:59:59.250Z", "2026-03-13T00:00:00.500Z", "2026-03-13T00:00:01.250Z"]
const rest = ["12.5,200,acme", "1500,503,Müller", "40,404,"]
const rowsAt = (times: ReadonlyArray<string | number>) => times.map((time, row) => `"${time}",${rest[row]}`)
const csv = (...lines: Array<string>) => `${lines.join("\n")}\n`
const plain = csv(HEADER, ...rowsAt(iso))
const epoch = iso.map(Date.parse)

describe("a log gives the same requests", () => {
  it.each<[string, string | Buffer, LogOptions?]>([
    ["as it is", plain],
    ["reversed", csv(HEADER, ...rowsAt(iso).toReversed())],
    ["with a BOM, CRLF, a title and blank rows", `\uFEFFTraffic, by time\n\n${plain}\n,,,\n`.replaceAll("\n", "\r\n")],
    ["in UTF-16, with tabs", Buffer.from(`\uFEFF${plain.replaceAll(",", "\t")}`, "utf16le")],
    ["joined from two files", csv(HEADER, ...rowsAt(iso).slice(0, 1), HEADER, ...rowsAt(iso).slice(1))],
    [
      "from a German spreadsheet",
      csv(
        "Tenant;Result;Latency (s);Date;Time",
        "acme;OK;0,0125;12.03.2026;23:59:59,25",
        "Müller;Timed Out;1,500;13.03.2026;00:00:00,5",
        ";NOT_FOUND;0,04;13.03.2026;00:00:01,25"
      )
    ],
    [
      "with units in its cells, and the times at which requests ended",
      csv("END_TIME_MS|took|success|user", "12.5|12500 µs|TRUE|acme", "2750|1.5s|false|Müller", "2040|40MS|1|")
    ],
    [
      "as psql prints it, with durations of ISO 8601 and a 0 for no answer",
      csv(
        " created_at | duration | status | key",
        "------------+----------+--------+----",
        ` ${iso[0]} | PT0.0125S | HTTP 200 | acme`,
        ` ${iso[1]} | 0m1.5s | 0 | Müller`,
        ` ${iso[2]} | 40ms | 4xx |`,
        "(3 rows)"
      )
    ],
    [
      "as JSON lines whose duration and outcome are inside other fields",
      csv(
        `{"time_unix_ms":${epoch[0]},"req":{"latency":"0.0125s","date":"x"},"res":{"statusCode":200},"user":"acme"}`,
        `{"time_unix_ms":${epoch[1]},"req":{"latency":"1.5s"},"error":{"code":"ECONNRESET"},"user":"Müller"}`,
        `{"time_unix_ms":${epoch[2]},"req":{"latency":"0.04s","status":500},"status":404}`
      )
    ],
    [
      "as JSON lines with nested, named and absent fields",
      csv(
        `{"ts":${epoch[0]},"took":12.5,"http":{"status":200},"host":"acme"}`,
        `{"host":"Müller","http":{"status":"503 Service Unavailable"},"took":"1500","ts":${epoch[1]}}`,
        `{"ts":${epoch[2]},"took":40,"http":{"status":404}}`
      ),
      { columns: { key: "host" }, unitMillis: 1 }
    ]
  ])("%s", async (_, content, options) => expect(await read(content, options)).toEqual(expected))

  it.each([
    [epoch],
    [epoch.map((millis) => millis / 1000)],
    [epoch.map((millis) => `${millis}000000`)],
    [["2026/03/12 23:59:59.25", "2026/03/13 0:00:00.5", "2026/03/13 0:00:01.25"]],
    [["3/12/2026 11:59:59.250 PM", "3/13/2026 12:00:00.500 AM", "3/13/2026 12:00:01.250 am"]],
    [["[12/Mar/2026:23:59:59.25 +0000]", "13/MAR/2026:01:00:00.5 +0100", "2026-03-12t18:30:01.25-05:30"]],
    [["Thu Mar 12 23:59:59.25 UTC 2026", "20260313T000000.5Z", "2026-03-13T01:00:01.25+01:00[Europe/Paris]"]],
    [["Mar 12, 2026 @ 23:59:59.250", "Friday, March 13th 2026 00:00:00.500", "13-Mar-26 00:00:01.250"]]
  ])("with times such as %j", async (times) => expect(await read(csv(HEADER, ...rowsAt(times)))).toEqual(expected))

  it("in any order when times are equal, spread over the second to which they were rounded", async () => {
    const rows = ["a", "b", "c", "d"].map((key) => `1772442000,5,200,${key}`).concat("1772442001,5,500,e")
    const requests = await read(csv(HEADER, ...rows))
    expect(await read(csv(HEADER, ...rows.toReversed()))).toEqual(requests)
    expect((requests as Requests).map(([time]) => time)).toEqual([0, 250, 500, 750, 1000])
  })
})

it("keys that are long numbers stay apart, and digits in a string stay as they are", async () => {
  const keys = ["12345678901234567890", "12345678901234567891", '"a\\":12345678901234567890,"']
  const text = csv(...keys.map((key, row) => `{"ts":${epoch[row]},"key":${key},"duration":"1ms","status":200}`))
  expect(((await read(text)) as Requests).map((each) => each[3])).toEqual([keys[0], keys[1], JSON.parse(keys[2]!)])
})

describe("what can be read in two ways", () => {
  const dates = csv(HEADER, ...rowsAt(["01/02/2026 23:59:59.25", "02/02/2026 00:00:00.5", "02/02/2026 00:00:01.25"]))
  const thousands = plain.replace("12.5", "12").replace("1500", "1.500")

  it("is refused", async () => {
    expect(await read(dates)).toMatch(/^log:3: the date "02\/02\/2026" can be read in two ways; give --date-order/)
    expect(await read(thousands)).toMatch(/^log:3: "1.500" may be a fraction or thousands/)
  })

  it("is settled by an option", async () => {
    expect(await read(dates, { dateOrder: "dmy" })).toEqual(expected)
    expect((await read(thousands, { decimal: "," }))[1]).toEqual(expected[1])
    expect((await read(thousands, { decimal: "." }))[1]![1]).toBe(1.5)
  })
})

it.each<[string | Buffer, RegExp]>([
  ["", /^log: has no rows/],
  [csv(HEADER), /^log: has a header and no rows/],
  [csv(...rowsAt(iso)), /^log: has no header/],
  [plain.replace("status", "note"), /^log:1: there is no column for the outcome among/],
  [plain.replace("key", "user,tenant"), /^log:1: the key may be "user" or "tenant"/],
  [plain.replace("duration_ms", "duration"), /^log:2: the duration "12.5" has no unit/],
  [plain.replace("1500", "-3"), /^log:3: the duration must be .* but is "-3"/],
  [plain.replace("1500", "3600000"), /^log:3: the duration "3600000" is 1h/],
  [plain.replace("1500", "1,500"), /^log:3: has 5 cells, but the header has 4/],
  [plain.replace("503", "true"), /^log:3: the outcome must be/],
  [plain.replace("03-12", "02-30"), /^log:2: the time must be/],
  [plain.replace("500Z", "500 EST"), /^log:3: the time .* must end in Z/],
  [plain.replace("500Z", "500"), /^log:3: the time .* is without a zone, but earlier ones are in a known zone/],
  [plain.replace("03-12", "03-01"), /^log: spans .* and the limit is 7 days/],
  [csv(HEADER, ...rowsAt([1, 2, 3])), /^log:2: the time "1" is no Unix time and has no unit/],
  [plain.replace("Müller", '"Müller'), /^log:3: has a quote that is not closed/],
  [plain.replace("Müller", "x".repeat(2000)), /^log:3: the key is longer than the limit/],
  [plain.replace("Müller", "x".repeat(300_000)), /^log:3: Max Record Size/],
  [plain.replace("503,Müller", 'x,"two\nlines"').replaceAll("\n", "\r\n"), /^log:3: the outcome/],
  [Buffer.from(plain, "latin1"), /^log:3: the key .* is not UTF-8/],
  [csv(`{"ts":${epoch[0]},"duration":"1ms","status":200}`, "", "{"), /^log:3: is not JSON/],
  [csv(HEADER, `${iso[0]},5,0,a`), /^log:2: the outcome 0 may be a success or a failure/],
  [gzipSync(plain), /^log: is compressed/],
  [csv('a_bucket{le="1"} 1', 'b_bucket{le="1"} 1'), /^log:2: has the histograms "a" and "b"/],
  [csv("le,count", "0.1,5"), /^log: is a histogram, .* --rate/]
])("a bad log is refused with its line and cause: %#", async (content, message) =>
  expect(await read(content)).toMatch(message)
)

describe("a histogram", () => {
  it("with upper bounds is cumulative and in seconds, for each outcome", async () => {
    const text = csv("le,count,outcome", "+Inf,1000,ok", "0.1,600,ok", "0.5,900,ok", "0.1,0,error", "0.5,50,error")
    const requests = (await read(text, { rate: 100 })) as Requests
    const count = (from: number, below: number, outcome: number) =>
      requests.filter((each) => each[1] >= from && each[1] < below && each[2] === outcome).length
    expect([count(0, 100, 1), count(100, 500, 1), count(500, 501, 1), count(100, 500, 0)]).toEqual([600, 300, 100, 50])
    expect(requests.at(-1)![0] / 10_500).toBeCloseTo(1, 1)
  })

  it("is read as Prometheus scrapes it, each series by itself", async () => {
    const bucket = (labels: string, le: string, count: number) =>
      `rpc_milliseconds_bucket{${labels},le="${le}"} ${count}`
    const text = csv(
      "# TYPE rpc_milliseconds histogram",
      ...['route="/a,b",code="200"', 'route="/c",code="200"', 'route="/c",code="503"'].flatMap((labels) => [
        bucket(labels, "10", 2),
        bucket(labels, "+Inf", 3),
        `rpc_milliseconds_count{${labels}} 3`
      ])
    )
    const requests = (await read(text, { rate: 1 })) as Requests
    const kinds = requests.map(([, millis, outcome]) => `${millis < 10 ? "under 10" : millis}: ${outcome}`)
    expect(kinds.toSorted().join()).toBe(`10: 0,10: 1,10: 1${",under 10: 0".repeat(2)}${",under 10: 1".repeat(4)}`)
  })

  it("with durations counts each by itself", async () => {
    const requests = await read(csv("duration_ms,count", "20,2", "300,1"), { rate: 1 })
    expect((requests as Requests).map((each) => each[1]).toSorted((a, b) => a - b)).toEqual([20, 20, 300])
  })

  it("is refused if a cumulative count falls", async () =>
    expect(await read(csv("le,count", "0.1,5", "0.5,2"), { rate: 1 })).toMatch(/^log:3: the count falls/))
})
