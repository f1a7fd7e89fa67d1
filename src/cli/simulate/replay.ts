/**
 * `simulate --replay`: its options, and the policy that they name.
 */
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import { basename } from "node:path"
import { decodeServices } from "../../config/configFile.js"
import { readText } from "../../config/document.js"
import { invalid, type InvalidConfig, printable, quote } from "../../config/problems.js"
import { readDuration } from "../../config/durations.js"
import { limits } from "../../simulator/limits.js"
import { type Mark, unitMillis } from "../../simulator/replay/cells.js"
import { type Chosen, roles } from "../../simulator/replay/columns.js"
import { readLog } from "../../simulator/replay/log.js"
import { costUnitOf, notesOn, objectionTo, unitsOf } from "../../simulator/replay/needs.js"
import { replay } from "../../simulator/replay/replay.js"
import { dateOrders } from "../../simulator/replay/times.js"
import type { Options, Report, TooLarge } from "../../simulator/Scenario.js"
import { badFlag, UsageError } from "../command.js"

export const replayUsage: string = `A replay shows what a policy and Auto would have done to real traffic:
  --replay LOG         A log of nginx, Envoy, Caddy, an AWS load balancer, JMeter or k6; CSV or JSON
                       lines with a time, a duration, an outcome, and an optional key and cost;
                       or a latency histogram: Prometheus's text, or le (or a duration) and a count
  --config FILE        The file of policies
  --service NAME       Whose policy to try, if the file has several
  --patience DURATION  How long users wait (default: 30s, or the slowest logged request)
  --clients N          Processes that share the traffic, each with its own policy (default: 1)
  --rate N             Requests a second, for a histogram
  --columns ROLE=NAME,...  Columns with unusual names, or ROLE=none for one that is missing.
                       The roles: ${roles.join(", ")}
  --unit UNIT          Of durations that have none: s, ms, us or ns
  --date-order ORDER   For a date such as 01/02/2026: ${dateOrders.join(", ")}
  --decimal MARK       For a number such as 1,234: point or comma`

const names = [
  "replay",
  "config",
  "service",
  "patience",
  "clients",
  "rate",
  "columns",
  "unit",
  "date-order",
  "decimal"
] as const
type Flag = (typeof names)[number]
type Given = Readonly<Partial<Record<Flag, string>>>

export const replayFlags = Object.fromEntries(names.map((name) => [name, { type: "string" }])) as Readonly<
  Record<Flag, { readonly type: "string" }>
>

const marks = new Map<string, Mark>([
  ["point", "."],
  ["comma", ","]
])

const readColumns = (text: string): Chosen | undefined => {
  const pairs = text.split(",").map((pair) => pair.split(/=(.*)/, 2).map((part) => part.trim()))
  const isValid = pairs.every(([role, name]) => roles.some((each) => each === role) && Boolean(name))
  return isValid ? (Object.fromEntries(pairs) as Chosen) : undefined
}

const within = (value: number, most: number): number | undefined => (value > 0 && value <= most ? value : undefined)

const readFlags = (given: Given) => {
  const flag = <A>(name: Flag, expected: string, read: (text: string) => A | undefined) => {
    const text = given[name]
    const value = text === undefined ? undefined : read(text)
    return text !== undefined && value === undefined
      ? Effect.fail(badFlag(name, expected, text))
      : Effect.succeed(value)
  }
  return Effect.all({
    patienceMillis: flag("patience", "a duration such as 2s, of at most 1h", (text) =>
      within(
        Either.getOrElse(readDuration(text), () => 0),
        limits.patienceMillis
      )
    ),
    clients: flag("clients", `a whole number from 1 to ${limits.loggedClients}`, (text) =>
      /^\d+$/.test(text) ? within(Number(text), limits.loggedClients) : undefined
    ),
    rate: flag("rate", "a number above 0", (text) => within(Number(text), Number.MAX_VALUE)),
    columns: flag("columns", `like time=ts,key=host, with roles of ${roles.join(", ")}`, readColumns),
    unitMillis: flag("unit", "s, ms, us or ns", (text) => unitMillis.get(text)),
    dateOrder: flag("date-order", "dmy, mdy or ymd", (text) => dateOrders.find((order) => order === text)),
    decimal: flag("decimal", "point or comma", (text) => marks.get(text))
  })
}

const readPolicy = ({ config, service }: Given) =>
  Effect.gen(function* () {
    if (config === undefined) {
      if (service === undefined) return { service: "the service", policy: undefined }
      return yield* new UsageError({ message: "--service goes with --config" })
    }
    const all = yield* decodeServices(yield* readText(config), config)
    if (all.size === 0) return yield* invalid(config, [{ path: "services", message: "has no policy to try" }])
    const name = service ?? (all.size === 1 ? [...all.keys()][0]! : "")
    if (all.has(name)) return { service: name, policy: all.get(name) }
    const what = service === undefined ? "several services" : `no service ${quote(service)}`
    const choices = quote([...all.keys()].join(", "))
    return yield* new UsageError({ message: printable(`${config} has ${what}; give --service one of ${choices}`) })
  })

export const runReplay = (
  file: string,
  given: Given,
  options: Options
): Effect.Effect<Report, InvalidConfig | TooLarge | UsageError> =>
  Effect.gen(function* () {
    const { clients = 1, patienceMillis, ...reading } = yield* readFlags(given)
    const { policy, service } = yield* readPolicy(given)
    const onProgress = (done: number) => options.onProgress?.({ variant: "reading the log", done })
    const log = yield* readLog(file, { ...reading, units: unitsOf(policy), onProgress })
    const message = objectionTo(log, policy, reading.columns)
    if (message !== undefined) return yield* invalid(file, [{ path: "", message }])
    const understood = { traffic: log, costUnit: costUnitOf(log, policy), notes: notesOn(log, policy) }
    return yield* replay({ ...understood, name: basename(file), service, policy, patienceMillis, clients }, options)
  })
