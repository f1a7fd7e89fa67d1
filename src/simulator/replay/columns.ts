/**
 * Which column of a log holds what, going by its name. Case, punctuation and a unit at the end do not count.
 */
import { quote } from "../../config/problems.js"
import { BadLog, unitMillis } from "./cells.js"

/** A column with the name of its role wins over these. */
const aliases = {
  time: "timestamp ts t datetime start starttime started startedat requestedat createdat offset",
  end: "endtime ended endedat finishedat timelocal timeiso8601",
  date: "day",
  duration: "latency elapsed elapsedtime took timetaken responsetime requesttime requestduration dur",
  outcome: "status statuscode httpstatus httpstatuscode responsecode responsestatus scstatus code result success ok",
  key: "apikey tenant tenantid user userid client clientid customer customerid account accountid",
  cost: "",
  le: "upperbound",
  count: "requests calls frequency requestcount numrequests totalrequests",
  series: "labels"
}

export type Role = keyof typeof aliases
export const roles = Object.keys(aliases) as ReadonlyArray<Role>

/** The names that the user gave for some roles. */
export type Chosen = Readonly<Partial<Record<Role, string>>>

/** Chosen for a role, it says that the log has no such column. */
export const NONE = "none"

export interface Wanted {
  readonly chosen: Chosen
  /** What the policy's rate limits count, such as "tokens". A column named after one holds the cost. */
  readonly units: ReadonlyArray<string>
}

export interface Column {
  readonly index: number
  readonly title: string
  /** In lower case, without punctuation or unit. */
  readonly name: string
  /** Milliseconds in the unit that its name ends with. */
  readonly unit: number | undefined
  /** Milliseconds in the unit that the log's format gives it. */
  readonly usualUnit?: number | undefined
}

export type Columns = Readonly<Partial<Record<Role, Column>>>

const FILLERS = new Set(["utc", "in", "unix", "epoch"])

const columnOf = (title: string, index: number): Column => {
  const spaced = title.replace(/(?<=\p{Ll})(?=\p{Lu})/gu, " ").toLowerCase()
  const words = (spaced.match(/[\p{L}\d]+/gu) ?? []).filter((word) => !FILLERS.has(word))
  const unit = words.length > 1 ? unitMillis.get(words.at(-1)!) : undefined
  if (unit !== undefined) return { index, title, name: words.slice(0, -1).join(""), unit }
  const [, stem, suffix = ""] = /^(duration|latency|elapsed|time|timestamp)(ms|us|ns)$/.exec(words.join("")) ?? []
  return { index, title, name: stem ?? words.join(""), unit: unitMillis.get(suffix) }
}

/** Whether a column holds the amount of a unit, as `tokens` and `usage.total_tokens` do. */
export const counts = (title: string, unit: string): boolean => {
  const [name, plain] = [title.split(".").at(-1)!, unit].map((each) => columnOf(each, 0).name)
  return name === plain || name === `total${plain}`
}

const candidates = (titles: ReadonlyArray<string>, role: Role, { chosen, units }: Wanted): ReadonlyArray<Column> => {
  const titled = (title: string | undefined) => (column: Column) => column.title.toLowerCase() === title?.toLowerCase()
  const all = titles.map(columnOf)
  if (chosen[role] !== undefined) return all.filter(titled(chosen[role]))
  const free = all.filter((column) => !Object.values(chosen).some((title) => titled(title)(column)))
  const ofUnits = role === "cost" ? free.filter(({ title }) => units.some((unit) => counts(title, unit))) : []
  // Loggers nest these two, as in `res.statusCode`. A nested time or user is too often another thing's.
  const nested = role === "duration" || role === "outcome" ? free : []
  const inner = nested.map(({ index, title }) => ({ ...columnOf(title.split(".").at(-1)!, index), title }))
  const tiers = [free, inner].flatMap((some) => [
    some.filter(({ name }) => name === role),
    some.filter(({ name }) => name !== "" && aliases[role].split(" ").includes(name))
  ])
  return [ofUnits, ...tiers].find((tier) => tier.length > 0) ?? []
}

/** How many roles a row names. The header is the row that names most. */
export const rolesIn = (titles: ReadonlyArray<string>, wanted: Wanted): number =>
  roles.filter((role) => candidates(titles, role, wanted).length > 0).length

export const NEEDS_REQUESTS = "a replay needs a row for each request, or a latency histogram"

const TOTAL = /(^|[^a-z])(avg|average|mean|median|p\d\d+|percentile|[rq]ps|throughput|samples)([^a-z]|$)|\d%|\/s(ec)?$/i

/** Refuses the header of a summary, as load testers and dashboards export them. */
export const refuseTotals = (titles: ReadonlyArray<string>): void => {
  const total = titles.length > 1 ? titles.find((title) => TOTAL.test(title)) : undefined
  if (total !== undefined) throw new BadLog(`has totals, such as ${quote(total)}; ${NEEDS_REQUESTS}`)
}

/** The columns of a log, or else those of a histogram, which has a `count` and no time. */
export const findColumns = (titles: ReadonlyArray<string>, wanted: Wanted): Columns => {
  const { chosen } = wanted
  const has = (role: Role) => candidates(titles, role, wanted).length > 0
  const one = (role: Role): Columns => {
    const [first, second] = candidates(titles, role, wanted)
    if (first !== undefined && second === undefined) return { [role]: first }
    if (first === undefined) refuseTotals(titles)
    const why =
      first === undefined
        ? `there is no column for the ${role} among ${quote(titles.join(", "))}`
        : `the ${role} may be ${quote(first.title)} or ${quote(second!.title)}`
    const orNone = role === "time" || role === "end" ? "" : `, or ${role}=${NONE}`
    throw new BadLog(`${why}; give --columns ${role}=NAME${orNone}`)
  }
  const ifThere = (role: Role) => (has(role) ? one(role) : {})
  const unlessNone = (role: Role) => (chosen[role] === NONE ? {} : one(role))
  const when = (["time", "end"] as const).find((role) => chosen[role] !== undefined)
  const time = when ?? (["time", "end", "date"] as const).find(has)
  if (time === undefined && has("count")) {
    return { ...one(has("le") ? "le" : "duration"), ...one("count"), ...ifThere("outcome"), ...ifThere("series") }
  }
  const [count] = candidates(titles, "count", wanted)
  return {
    ...one(time ?? "time"),
    ...ifThere("date"),
    ...(count && { count }),
    ...unlessNone("duration"),
    ...unlessNone("outcome"),
    ...ifThere("key"),
    ...ifThere("cost")
  }
}
