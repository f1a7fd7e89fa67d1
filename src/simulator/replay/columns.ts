/**
 * Which column of a log holds what, going by its name. Case, punctuation and a unit at the end do not count.
 */
import { quote } from "../../config/problems.js"
import { BadLog, unitMillis } from "./cells.js"

/** A column with the name of its role wins over these. */
const aliases = {
  time: "timestamp ts t datetime start starttime started startedat requestedat createdat timelocal timeiso8601 offset",
  end: "endtime ended endedat finishedat",
  date: "day",
  duration: "latency elapsed elapsedtime took timetaken responsetime requesttime requestduration dur",
  outcome: "status statuscode httpstatus httpstatuscode responsecode responsestatus scstatus code result success ok",
  key: "apikey tenant tenantid user userid client clientid customer customerid account accountid",
  le: "upperbound",
  count: "requests calls frequency",
  series: "labels"
}

export type Role = keyof typeof aliases
export const roles = Object.keys(aliases) as ReadonlyArray<Role>

/** The names that the user gave for some roles. */
export type Chosen = Readonly<Partial<Record<Role, string>>>

export interface Column {
  readonly index: number
  /** In lower case, without punctuation or unit. */
  readonly name: string
  /** Milliseconds in the unit that its name ends with. */
  readonly unit: number | undefined
}

export type Columns = Readonly<Partial<Record<Role, Column>>>

const FILLERS = new Set(["utc", "in", "unix", "epoch"])

const columnOf = (title: string, index: number): Column => {
  const spaced = title.replace(/(?<=\p{Ll})(?=\p{Lu})/gu, " ").toLowerCase()
  const words = (spaced.match(/[\p{L}\d]+/gu) ?? []).filter((word) => !FILLERS.has(word))
  const unit = words.length > 1 ? unitMillis.get(words.at(-1)!) : undefined
  if (unit !== undefined) return { index, name: words.slice(0, -1).join(""), unit }
  const [, stem, suffix = ""] = /^(duration|latency|elapsed|time|timestamp)(ms|us|ns)$/.exec(words.join("")) ?? []
  return { index, name: stem ?? words.join(""), unit: unitMillis.get(suffix) }
}

const candidates = (titles: ReadonlyArray<string>, role: Role, chosen: Chosen): ReadonlyArray<Column> => {
  const titled = (title: string | undefined) => (column: Column) =>
    titles[column.index]!.toLowerCase() === title?.toLowerCase()
  const all = titles.map(columnOf)
  if (chosen[role] !== undefined) return all.filter(titled(chosen[role]))
  const free = all.filter((column) => !Object.values(chosen).some((title) => titled(title)(column)))
  // Loggers nest these two, as in `res.statusCode`. A nested time or user is too often another thing's.
  const inner = role === "duration" || role === "outcome" ? free : []
  const tiers = [free, inner.map(({ index }) => columnOf(titles[index]!.split(".").at(-1)!, index))].flatMap((some) => [
    some.filter(({ name }) => name === role),
    some.filter(({ name }) => aliases[role].split(" ").includes(name))
  ])
  return tiers.find((tier) => tier.length > 0) ?? []
}

/** How many roles a row names. The header is the row that names most. */
export const rolesIn = (titles: ReadonlyArray<string>, chosen: Chosen): number =>
  roles.filter((role) => candidates(titles, role, chosen).length > 0).length

/** The columns of a log, or else those of a histogram, which has a `count` and no time. */
export const findColumns = (titles: ReadonlyArray<string>, chosen: Chosen): Columns => {
  const has = (role: Role) => candidates(titles, role, chosen).length > 0
  const one = (role: Role): Columns => {
    const [first, second] = candidates(titles, role, chosen)
    if (first !== undefined && second === undefined) return { [role]: first }
    const why =
      first === undefined
        ? `there is no column for the ${role} among ${quote(titles.join(", "))}`
        : `the ${role} may be ${quote(titles[first.index])} or ${quote(titles[second!.index])}`
    throw new BadLog(`${why}; give --columns ${role}=NAME`)
  }
  const ifThere = (role: Role) => (has(role) ? one(role) : {})
  const when = (["time", "end", "date"] as const).find((role) => chosen[role] !== undefined && role !== "date")
  const time = when ?? (["time", "end", "date"] as const).find(has)
  if (time === undefined && has("count")) {
    return { ...one(has("le") ? "le" : "duration"), ...one("count"), ...ifThere("outcome"), ...ifThere("series") }
  }
  return { ...one(time ?? "time"), ...ifThere("date"), ...one("duration"), ...one("outcome"), ...ifThere("key") }
}
