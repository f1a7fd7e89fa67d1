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
    ["in a gzip file", gzipSync(plain)],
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

describe("a tool's log needs no options", () => {
  const requests = [
    { at: epoch[0]!, millis: 125, status: 200, address: "10.0.0.1" },
    { at: epoch[1]!, millis: 1500, status: 503, address: "10.0.0.2" },
    { at: epoch[2]!, millis: 40, status: 404, address: "10.0.0.1" },
    { at: epoch[2]! + 250, millis: 2000, status: 0, address: "2001:db8::1" }
  ].map((each) => ({ ...each, end: each.at + each.millis }))
  const stamp = (millis: number) => new Date(millis).toISOString()
  const logged = (hasKeys: boolean) =>
    requests.map(({ address, at, millis, status }) => {
      return [at - epoch[0]!, millis, Number(status === 200 || status === 404), hasKeys ? address : ""]
    })

  const jmeter = requests.flatMap(({ at, millis, status }) => {
    const code = status || "Non HTTP response code: java.net.SocketTimeoutException"
    const row = (label: string, message = "") =>
      `${at},${millis},${label},${code},${message},Users 1-1,text,${status === 200},`
    return [
      row("Orders"),
      row("Orders-0"),
      row("Visit", '"Number of samples in transaction : 1, number of failing samples : 0"')
    ]
  })

  it.each<[string, boolean, ReadonlyArray<string>]>([
    [
      "JMeter",
      false,
      ["timeStamp,elapsed,label,responseCode,responseMessage,threadName,dataType,success,failureMessage", ...jmeter]
    ],
    ["JMeter without a header", false, jmeter],
    [
      "k6's CSV",
      false,
      [
        "metric_name,timestamp,metric_value,check,error,status,extra_tags",
        ...requests.flatMap(({ end, millis, status }) =>
          ["http_reqs", "http_req_duration", "http_req_waiting"].map(
            (metric) => `${metric},${end},${millis}.000000,,,${status},`
          )
        )
      ]
    ],
    [
      "k6's JSON",
      false,
      [
        '{"type":"Metric","data":{"name":"http_req_duration"},"metric":"http_req_duration"}',
        ...requests.map(({ end, millis, status }) =>
          JSON.stringify({
            metric: "http_req_duration",
            type: "Point",
            data: { time: stamp(end), value: millis, tags: { status } }
          })
        )
      ]
    ],
    [
      "Caddy",
      true,
      [
        `{"level":"info","ts":${epoch[0]! / 1000},"msg":"serving initial configuration"}`,
        ...requests.flatMap(({ address, end, millis, status }) =>
          ["http.log.error", "http.log.access.log0"].map((logger) =>
            JSON.stringify({
              ts: end / 1000,
              logger,
              request: { client_ip: address },
              user_id: "",
              duration: millis / 1000,
              status
            })
          )
        )
      ]
    ],
    [
      "an AWS load balancer",
      true,
      requests.map(({ address, at, end, millis, status }) => {
        const parts = status === 0 ? "0.001 -1 -1 460 -" : `0.001 ${(millis - 3) / 1000} 0.002 ${status} ${status}`
        const rest = `34 366 "GET https://shop.example:443/ HTTP/2.0" "curl/8" - - arn "Root=1" "-" "-" 0 ${stamp(at)} "forward"`
        return `h2 ${stamp(end)} app/shop/1 ${address}:2817 10.0.1.1:80 ${parts} ${rest}`
      })
    ],
    ...["-", 'UF,URX upstream_reset{connection_failure} - "connect error: 111"'].map(
      (flags): [string, boolean, Array<string>] => [
        `Envoy with the flags ${flags}`,
        true,
        [
          "[2026-03-12 23:59:00.000][1][info][main] starting main dispatch loop",
          `[${iso[0]}] "- - -" 0 - 10 20 9000000 - "-" "-" "-" "-" "10.0.1.1:5432"`,
          ...requests.map(
            ({ address, at, millis, status }) =>
              `[${stamp(at)}] "GET /a,b HTTP/2" ${status} ${flags} 154 7 ${millis} 3 "${address}" "curl/8" "id" "shop" "10.0.1.1:80"`
          )
        ]
      ]
    )
  ])("%s", async (_, hasKeys, lines) => {
    // Seconds since 1970 are exact to a microsecond or so.
    const near = logged(hasKeys).map(([at, ...rest]) => [expect.closeTo(at as number, 2), ...rest])
    expect(await read(csv(...lines))).toEqual(near)
  })

  const nginx = (second: number, more = "", user = "-") =>
    `10.0.0.1 - ${user} [12/Mar/2026:09:00:0${second} +0100] "GET /a?b=1,2 HTTP/1.1" 200 2 "-" "q\\x22 (1.000)"${more}`

  it("nginx's standard format, which has no duration", async () =>
    expect(await read(csv("2026/03/12 09:00:00 [notice] 1#1: start", nginx(0), nginx(1, "", "acme")))).toEqual([
      [0, 1, 1, "10.0.0.1"],
      [1000, 1, 1, "acme"]
    ]))

  it("as nginx 1.22 wrote it, with odd users and a client that spoke TLS to a plain port", async () => {
    const lines = String.raw`
127.0.0.1 - - [31/Dec/2026:21:34:46 +0000] "GET /q?x=\x221\x22 HTTP/1.1" 503 197 "-" "curl/7.88.1"
127.0.0.1 - ann lee [31/Dec/2026:21:34:47 +0000] "GET / HTTP/1.1" 200 2 "-" "a \x22b\x22 \xC3\xBC, c; d"
127.0.0.1 - a[1] [31/Dec/2026:21:34:48 +0000] "GET / HTTP/1.1" 200 2 "-" "curl/7.88.1"
127.0.0.1 - - [31/Dec/2026:21:34:49 +0000] "\x16\x03\x01\x02\x00" 400 157 "-" "-"`
    expect(await read(lines)).toEqual([
      [0, 1, 0, "127.0.0.1"],
      [1000, 1, 1, "ann lee"],
      [2000, 1, 1, "a[1]"],
      [3000, 1, 1, "127.0.0.1"]
    ])
  })

  it.each([' "-" 1.500', " uct=0.001 rt=1.500", " 412 1.500 [shop-80] [] 10.0.1.1:80 2 1.499 200"])(
    "nginx's with%s, whose ends in whole seconds are spread",
    async (more) => {
      const lines = [nginx(1, more), nginx(1, more), nginx(0, more.replace("1.500", "0.100"))]
      const timing = ((await read(csv(...lines))) as Requests).map(([at, millis]) => `${at}+${millis}`)
      expect(timing).toEqual(["0+1500", "400+100", "500+1500"])
    }
  )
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
  [Buffer.from("504b030414", "hex"), /^log: is a zip file or a workbook/],
  [gzipSync(plain).subarray(0, 60), /^log: .*unexpected end of file/],
  [csv("time,requests,latency_ms,status", `${iso[0]},120,35,200`), /^log:2: is a total, since its "requests" is "120"/],
  [
    csv("Timestamp,User Count,Requests/s,50%,95%", "1772442000,5,12.5,20,80"),
    /^log:1: has totals, such as "Requests\/s"/
  ],
  [csv("Label,# Samples,Average,Min,Max", "Orders,60,40,12,90"), /^log: has totals, such as "# Samples"/],
  [csv(`${HEADER},cost`, `${iso[0]},5,200,a,-1`), /^log:2: the cost must be a number of 0 or more/],
  [csv("metric_name,timestamp,metric_value,status", "vus,1772442000,1,"), /^log: is k6's CSV, but has no requests/],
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
