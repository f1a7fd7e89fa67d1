/**
 * Runs the validator over a configuration or a scenario, and notes every fault with its place instead of stopping at
 * the first. A wrong value reads as a harmless one, so that the rest is still checked.
 */
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import type { Bounds, Fields, Option, OutputOf, Typed } from "../kernel/optionKinds.js"
import { hasTypeOf, isGroupValue, type Match, membersOf, type Reader, readWith } from "../kernel/readOptions.js"
import { type Place, placeOf } from "./document.js"
import { A_DURATION, readDuration } from "./durations.js"
import { inFileTerms } from "./fileOptions.js"
import { mustBe, type Problem, quote } from "./problems.js"
import { nearest, nearMiss } from "../lib/nearest.js"

/** Past this many problems, unknown keys get no suggestion, since the search for one is slow. */
const MOST_SUGGESTIONS = 1000

export class Checker {
  readonly problems: Array<Problem>
  readonly #isFile: boolean
  /** A place gets one problem, since a second would only follow from the first. */
  readonly #refused = new Set<string>()

  /** In a file a duration needs a unit, and an empty value is a mistake. In code an unknown key is passed over. */
  constructor(notation: "file" | "code", earlier: ReadonlyArray<Problem> = []) {
    this.#isFile = notation === "file"
    this.problems = [...earlier]
  }

  /** The result is fit for use only if no problem has been noted. */
  read<O extends Option>(option: O, place: Place): OutputOf<O> {
    const reader: Reader = {
      isFile: this.#isFile,
      match: (wanted, value, path) =>
        Either.getOrElse(this.#match(wanted, value), (message) => {
          this.refuse(place.at(...path), message)
          return { value: harmless(wanted) }
        }),
      refuse: (path, value, expected) => this.refuse(place.at(...path), mustBe(inFileTerms(expected), value)),
      unknown: (path, known, owner) => this.#unknown(place.at(...path), String(path.at(-1)), known, owner)
    }
    return readWith(reader, option, place.value, []) as OutputOf<O>
  }

  /** Reads a number or a duration again, if it is given, in a range that other values have decided. */
  narrow(option: Typed<unknown, number>, place: Place): number | undefined {
    return Predicate.isNullable(place.value) ? undefined : this.read(option, place)
  }

  /** For keys that only some kinds of a group need. */
  require(place: Place, keys: ReadonlyArray<string>): void {
    for (const key of keys) if (Predicate.isNullable(place.at(key).value)) this.refuse(place.at(key), "is missing")
  }

  /** The index among `names` of the one that is given, or -1. */
  indexAmong(names: ReadonlyArray<string>, kind: string, place: Place, name: unknown = place.value): number {
    if (typeof name !== "string" || names.length === 0) return -1
    if (!names.includes(name)) {
      this.refuse(place, `there is no ${kind} ${quote(name)}; the nearest is ${quote(nearest(name, names))}`)
    }
    return names.indexOf(name)
  }

  refuse(place: Place, message: string, suggestion?: string): void {
    const problem = place.problem(message)
    const id = `${problem.line}:${problem.column}:${problem.path}`
    if (this.#refused.has(id)) return
    this.#refused.add(id)
    this.problems.push(suggestion === undefined ? problem : { ...problem, nearest: suggestion })
  }

  #unknown(place: Place, key: string, known: Fields, { ownPrefix }: Option): void {
    if (!this.#isFile || (ownPrefix !== undefined && key.startsWith(ownPrefix))) return
    if (this.problems.length >= MOST_SUGGESTIONS) return this.refuse(place, "is an unknown key")
    const keys = Object.keys(known)
    const best = nearMiss(key, keys, (each) => known[each]!.otherNames)
    const advice = best === undefined ? `the valid ones are ${keys.join(", ")}` : `the nearest valid one is ${best}`
    const own = ownPrefix === undefined ? "" : ` (a key of your own starts with ${ownPrefix})`
    this.refuse(place, `is an unknown key; ${advice}${own}`, best)
  }

  /** The kind that a value is of, or else the rule that it breaks. */
  #match(option: Option, value: unknown): Either.Either<Match, string> {
    const members = membersOf(option)
    const member = members.find((each) => (each.kind !== "duration" || !this.#isFile) && isOfKind(each, value))
    if (member !== undefined) {
      const rule = brokenSize(member, value)
      return rule === undefined
        ? Either.right({ member, value: member.kind === "group" ? (value ?? {}) : value })
        : Either.left(rule)
    }
    if (value === undefined) return Either.left("is missing")
    const amount = members.find((each) => isNumeric(each) && each.infinite === true)
    if (amount !== undefined && value === "infinite") return Either.right({ member: amount, value: Infinity })
    const time = members.find((each) => each.kind === "duration")
    if (time !== undefined && (typeof value === "string" || typeof value === "number")) {
      return Either.map(readDuration(value, time as Bounds), (millis) => ({ member: time, value: millis }))
    }
    const kinds = members.flatMap(namesOf)
    if (amount !== undefined && typeof value === "string") kinds.push(quote("infinite"))
    return Either.left(mustBe(inWords([...new Set(kinds)]), value))
  }
}

const isNumeric = (option: Option): option is Option & Bounds => option.kind === "number" || option.kind === "integer"

/** Whatever its size or range. */
const isOfKind = (member: Option, value: unknown): boolean => {
  if (member.kind === "text") return typeof value === "string"
  if (member.kind === "list") return Array.isArray(value)
  if (member.kind === "group" && member.mayBeEmpty === true && Predicate.isNullable(value)) return true
  return (value !== undefined || member.kind === "custom") && hasTypeOf(member, value)
}

const brokenSize = ({ kind, mayBeEmpty, most = Infinity }: Option, value: unknown): string | undefined => {
  if (kind !== "text" && kind !== "list" && kind !== "mapping") return undefined
  const { length } = typeof value === "string" ? value.trim() : isGroupValue(value) ? Object.keys(value) : (value as [])
  if (length === 0 && mayBeEmpty !== true) return "must not be empty"
  return length > most ? `holds ${length.toLocaleString("en-US")} entries, and the limit is ${most}` : undefined
}

/** Each completes "must be". */
const namesOf = (member: Option): ReadonlyArray<string> => {
  if (member.kind === "choice") return member.values.map(quote)
  if (member.kind === "custom") return [member.expected]
  if (isNumeric(member)) return ["a number"]
  return [{ duration: A_DURATION, text: "text", list: "a list" }[member.kind as string] ?? "a mapping"]
}

const inWords = (choices: ReadonlyArray<string>): string =>
  choices.length === 1 ? choices[0]! : `${choices.slice(0, -1).join(", ")} or ${choices.at(-1)}`

/** A stand-in for an invalid value. Figures computed from `NaN` break no limit, and so add no second problem. */
const harmless = (option: Option): unknown => {
  const [member] = membersOf(option)
  switch (member?.kind) {
    case "group":
      return new Checker("code").read(member, placeOf({}))
    case "mapping":
      return {}
    case "list":
      return []
    case "text":
    case "choice":
      return ""
    default:
      return NaN
  }
}
