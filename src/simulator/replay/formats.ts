/**
 * The logs that well-known tools write. Each says which of its fields hold what, and which of its records are requests.
 *
 * - nginx, Apache, Caddy: the key is the user, or else the address. Without a duration a request takes 1 ms. Other
 *   appended fields are `extra1`, `extra2` and so on.
 * - Envoy, Istio: the key is `x_forwarded_for`. Their JSON has none.
 * - JMeter: transactions and sub-results are left out, and a failed assertion is a failure.
 * - k6: each `http_req_duration` is a request.
 */
import type { Chosen } from "./columns.js"

/** A record's values by name. A field inside another is named by both, as in `http.status`. */
export type Fields = Readonly<Record<string, string>>

export interface Format {
  readonly name: string
  /** The user's own choice of a column comes before these. */
  readonly columns: Chosen
  /** Milliseconds in the unit of its duration. */
  readonly unitMillis?: number
  /** The fields of a request, or `undefined` for a record that is none. */
  readonly requestOf: (record: Fields) => Fields | undefined
}

const NO_ANSWER = "error"
/** The connection became a WebSocket, and its duration is the whole session's. */
const SWITCHED = "101"
/** What AWS logs for a caller who left before the answer. */
const CALLER_LEFT = "460"

/** Proxies write 0, 000 or a dash where no answer was sent. */
const statusOf = (text: string | undefined): string => (/^[1-5]\d\d\b/.test(text ?? "") ? text! : NO_ANSWER)

const firstOf = (...values: ReadonlyArray<string | undefined>): string =>
  values.find((value) => value !== undefined && value !== "" && value !== "-") ?? ""

const withoutPort = (address: string | undefined): string | undefined => address?.replace(/:\d+$/, "")

/** The columns of a JMeter file, which may have no header. */
export const jmeterTitles: ReadonlyArray<string> =
  "timeStamp elapsed label responseCode responseMessage threadName dataType success".split(" ")

/** The redirects and embedded resources of a request follow its row, as "label-0" and so on, and start within it. */
const isPartOf = (parent: Fields, { label = "", threadName, timeStamp }: Fields): boolean =>
  label.startsWith(`${parent.label}-`) &&
  /-\d+$/.test(label) &&
  threadName === parent.threadName &&
  Number(timeStamp) < Number(parent.timeStamp) + Number(parent.elapsed)

const jmeter = (): Format => {
  let parent: Fields = {}
  return {
    name: "JMeter's CSV",
    columns: { time: "timeStamp", duration: "elapsed", outcome: "responseCode" },
    unitMillis: 1,
    requestOf: (record) => {
      const { responseCode, responseMessage = "", success = "" } = record
      // A transaction sums up other rows.
      if (responseMessage.startsWith("Number of samples in transaction")) return undefined
      if (isPartOf(parent, record)) return undefined
      parent = record
      if (!/^(true|false)$/i.test(success)) return { ...record, responseCode: success }
      // An assertion may fail a 200 or accept a 500.
      const [isGood, status] = [/true/i.test(success), statusOf(responseCode)]
      const agrees = status !== NO_ANSWER && status < "400" === isGood
      return { ...record, responseCode: agrees ? status : isGood ? "ok" : NO_ANSWER }
    }
  }
}

/** k6 writes a row for each metric of a request, stamped with the request's end. */
const K6_METRIC = "http_req_duration"

const k6Csv = (): Format => ({
  name: "k6's CSV",
  columns: { end: "timestamp", duration: "metric_value", outcome: "status" },
  unitMillis: 1,
  requestOf: (record) =>
    record.metric_name === K6_METRIC
      ? { ...Object.fromEntries(new URLSearchParams(record.extra_tags)), ...record, status: statusOf(record.status) }
      : undefined
})

/** Formats of CSV, each known by the first four of its titles. */
export const csvFormats: ReadonlyArray<{ readonly titles: ReadonlyArray<string>; readonly make: () => Format }> = [
  { titles: ["timeStamp", "elapsed", "responseCode", "success", ...jmeterTitles], make: jmeter },
  { titles: ["metric_name", "timestamp", "metric_value", "status", "extra_tags"], make: k6Csv }
]

/** Formats of JSON lines, each known by a pattern in the start of the file. */
export const jsonFormats: ReadonlyArray<Format & { readonly pattern: RegExp }> = [
  {
    name: "Caddy's JSON",
    pattern: /"logger":\s*"http\.log\.access/,
    columns: { end: "ts", duration: "duration", outcome: "status", key: "user or address" },
    unitMillis: 1000,
    requestOf: (record) => {
      // The error log repeats a failed request.
      if (record.logger?.startsWith("http.log.access") !== true || record.status === SWITCHED) return undefined
      const address = firstOf(record["request.client_ip"], record["request.remote_ip"])
      const key = firstOf(record.user_id, address, withoutPort(record["request.remote_addr"]))
      return { ...record, status: statusOf(record.status), "user or address": key }
    }
  },
  {
    name: "k6's JSON",
    pattern: /"metric":\s*"http_req(s|_duration)"/,
    columns: { end: "data.time", duration: "data.value", outcome: "data.tags.status" },
    unitMillis: 1,
    requestOf: (record) =>
      record.type === "Point" && record.metric === K6_METRIC
        ? { ...record, "data.tags.status": statusOf(record["data.tags.status"]) }
        : undefined
  },
  {
    name: "Envoy's JSON",
    pattern: /^(?=.*"response_flags":)(?=.*"response_code":)(?=.*"start_time":).*"duration":/m,
    columns: { time: "start_time", duration: "duration", outcome: "response_code" },
    unitMillis: 1,
    requestOf: (record) =>
      record.response_code === undefined || record.response_code === SWITCHED || record.protocol === ""
        ? undefined
        : { ...record, response_code: statusOf(record.response_code) }
  }
]

/** Joins the patterns of a line's parts with spaces. Each named group is a field. */
const line = (...parts: ReadonlyArray<RegExp>): RegExp => new RegExp(`^${parts.map(({ source }) => source).join(" ")}`)

/** `$request_time` has three decimals. People add it after the standard fields, with a name or without. */
const NAMED_REQUEST_TIME = /(?:^| )(?:rt|request_time)[=:]"?(\d+\.\d+)/
const BARE_REQUEST_TIME = /^"?(\d{1,6}\.\d{3})"?$/

const nginxRequestOf = ({ more = "", ...record }: Fields): Fields | undefined => {
  if (record.status === SWITCHED) return undefined
  const extras = more.match(/"(?:[^"\\]|\\.)*"|\S+/g) ?? []
  const seconds =
    NAMED_REQUEST_TIME.exec(more)?.[1] ?? extras.map((each) => BARE_REQUEST_TIME.exec(each)?.[1]).find(Boolean)
  return {
    ...record,
    ...Object.fromEntries(extras.map((each, index) => [`extra${index + 1}`, each.replace(/^"|"$/g, "")])),
    ...(seconds !== undefined && { request_time: seconds }),
    status: statusOf(record.status),
    "user or address": firstOf(record.remote_user, record.remote_addr)
  }
}

const albRequestOf = ({ more = "", parts = "", ...record }: Fields): Fields | undefined => {
  if (record.type?.startsWith("ws") === true) return undefined
  // A part is -1 if the target gave no answer, and then only the request's creation time shows how long it took.
  const seconds = parts.split(" ").map(Number)
  const createdAt = seconds.includes(-1) ? / (\d{4}-\d\d-\d\dT[\d:.]+Z)/.exec(more)?.[1] : undefined
  const total =
    createdAt === undefined
      ? seconds.reduce((sum, each) => sum + Math.max(0, each), 0)
      : (Date.parse(record.time!) - Date.parse(createdAt)) / 1000
  return {
    ...record,
    client: withoutPort(record.client)!,
    processing_time: total.toFixed(6),
    elb_status_code: record.elb_status_code === CALLER_LEFT ? NO_ANSWER : statusOf(record.elb_status_code)
  }
}

/** Formats of plain text, each known by the pattern of its lines. */
export const textFormats: ReadonlyArray<Format & { readonly pattern: RegExp }> = [
  {
    name: "nginx's access log",
    pattern: line(
      /(?:(?<host>\S+) )??(?<remote_addr>\S+) \S+ (?<remote_user>[^"]*?)/,
      /\[(?<time_local>\d\d\/\w{3}\/\d{4}:[^\]]+)\]/,
      /"(?<request>(?:[^"\\]|\\.)*)" (?<status>\d{3})/,
      /(?<body_bytes_sent>\S+)(?: "(?<http_referer>(?:[^"\\]|\\.)*)" "(?<http_user_agent>(?:[^"\\]|\\.)*)")?(?<more>.*)/
    ),
    columns: { end: "time_local", duration: "request_time", outcome: "status", key: "user or address" },
    unitMillis: 1000,
    requestOf: nginxRequestOf
  },
  {
    name: "AWS's load balancer log",
    pattern: line(
      /(?:(?<type>[a-z]\w*) )?(?<time>\d{4}-\S+Z) (?<elb>\S+) (?<client>\S+) (?<target>\S+)/,
      /(?<parts>-?[\d.]+ -?[\d.]+ -?[\d.]+) (?<elb_status_code>\S+) (?<target_status_code>\S+)/,
      /(?<received_bytes>\d+) (?<sent_bytes>\d+) "(?<request>[^"]*)"(?<more>.*)/
    ),
    columns: { end: "time", duration: "processing_time", outcome: "elb_status_code", key: "client" },
    unitMillis: 1000,
    requestOf: albRequestOf
  },
  {
    name: "Envoy's access log",
    pattern: line(
      /\[(?<start_time>\d{4}-[^\]]+)\] "(?<request>[^"]*)" (?<response_code>\d+)/,
      // Istio adds up to three fields after the flags.
      /(?<response_flags>\S+)(?: [^\s"]+){0,2}(?: "[^"]*")?/,
      /(?<bytes_received>\d+) (?<bytes_sent>\d+) (?<duration>\d+) (?<upstream_service_time>[^\s"]+)/,
      /"(?<x_forwarded_for>[^"]*)"(?: "(?<user_agent>.*?)" "(?<request_id>[^"]*)" "(?<authority>[^"]*)")?/
    ),
    columns: { time: "start_time", duration: "duration", outcome: "response_code", key: "x_forwarded_for" },
    unitMillis: 1,
    requestOf: (record) =>
      // A TCP connection has dashes for its method, path and protocol.
      record.request === "- - -" || record.response_code === SWITCHED
        ? undefined
        : { ...record, response_code: statusOf(record.response_code), x_forwarded_for: firstOf(record.x_forwarded_for) }
  }
]
