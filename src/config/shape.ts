/**
 * What a value in a file may be. A shape reads a value, with one plain sentence for each fault, and gives its own JSON
 * Schema.
 */
import * as Predicate from "effect/Predicate"
import type { Place } from "./document.js"
import { mustBe, type Problem, quote, type UnknownKey } from "./problems.js"

export type Json = Readonly<Record<string, unknown>>

/** How near a value came to fitting, which decides whose complaint is heard in a union. */
const WRONG_KIND = 0
const WRONG_VALUE = 1
const WRONG_INSIDE = 2

export interface Fault extends Problem {
  readonly unknown?: UnknownKey
}

export class Misfit {
  constructor(
    readonly fit: number,
    readonly faults: ReadonlyArray<Fault>
  ) {}
}

export interface Shape<A = unknown> {
  /** Each completes "must be". */
  readonly choices: ReadonlyArray<string>
  readonly read: (place: Place) => A | Misfit
  /** It adds to `definitions` those that it refers to. */
  readonly json: (definitions: Record<string, Json>) => Json
}

export const wrongKind = (choices: ReadonlyArray<string>, { problem, value }: Place): Misfit => {
  const expected = [...new Set(choices)].join(", ").replace(/^(.*), /, choices.length > 1 ? "$1 or " : "$&")
  return new Misfit(WRONG_KIND, [problem(mustBe(expected, value))])
}

export const wrongValue = (problem: Problem): Misfit => new Misfit(WRONG_VALUE, [problem])

export const scalar = <A>(choices: ReadonlyArray<string>, is: (value: unknown) => boolean, json: Json): Shape<A> => ({
  choices,
  read: (place) => (is(place.value) ? (place.value as A) : wrongKind(choices, place)),
  json: () => json
})

export const text: Shape<string> = scalar(["text"], Predicate.isString, { type: "string" })
export const boolean: Shape<boolean> = scalar(["true", "false"], Predicate.isBoolean, { type: "boolean" })
export const nothing: Shape<null> = scalar([quote(null)], (value) => value === null, { type: "null" })

export const oneOf = (values: ReadonlyArray<unknown>): Shape =>
  union(
    [...new Set(values.map((value) => typeof value))].map((type) => {
      const some = values.filter((value) => typeof value === type)
      return scalar(
        some.map((value) => quote(value)),
        (value) => some.includes(value),
        { type, enum: some }
      )
    })
  )

export const union = <A>(members: ReadonlyArray<Shape<A>>): Shape<A> => {
  if (members.length === 1) return members[0]!
  const choices = members.flatMap((member) => member.choices)
  return {
    choices,
    read: (place) => {
      const misfits: Array<Misfit> = []
      for (const member of members) {
        const result = member.read(place)
        if (!(result instanceof Misfit)) return result
        misfits.push(result)
      }
      const [best] = misfits.sort((a, b) => b.fit - a.fit || a.faults.length - b.faults.length)
      return best === undefined || best.fit === WRONG_KIND ? wrongKind(choices, place) : best
    },
    json: (definitions) => ({
      anyOf: members.map((member) => member.json(definitions)).flatMap((json) => json.anyOf ?? json)
    })
  }
}

/** A shape whose JSON Schema is written once. */
export const named = <A>(name: string, shape: Shape<A>): Shape<A> => ({
  ...shape,
  json: (definitions) => {
    if (!(name in definitions)) Object.assign((definitions[name] = {}), shape.json(definitions))
    return { $ref: `#/$defs/${name}` }
  }
})

/** Draft 7 ignores whatever stands beside a `$ref`. */
export const described = (json: Json, description: string): Json => ({
  ...("$ref" in json ? { allOf: [json] } : json),
  description
})

const unlessMisfit = <A>(parts: ReadonlyArray<unknown>, whole: () => A): A | Misfit => {
  const faults = parts.flatMap((part) => (part instanceof Misfit ? part.faults : []))
  return faults.length > 0 ? new Misfit(WRONG_INSIDE, faults) : whole()
}

export const list = (item: Shape): Shape => ({
  choices: ["a list"],
  read: (place) => {
    if (!Array.isArray(place.value)) return wrongKind(["a list"], place)
    const items = Array.from(place.value, (_, index) => item.read(place.at(index)))
    return unlessMisfit(items, () => items)
  },
  json: (definitions) => ({ type: "array", items: item.json(definitions) })
})

const withEntries = (
  entriesOf: (given: Json, place: Place) => ReadonlyArray<readonly [string, unknown]>,
  json: Shape["json"]
): Shape<Json> => ({
  choices: ["a mapping"],
  read: (place) => {
    if (!Predicate.isRecord(place.value)) return wrongKind(["a mapping"], place)
    const entries = entriesOf(place.value, place)
    return unlessMisfit(
      entries.map(([, value]) => value),
      () => Object.fromEntries(entries)
    )
  },
  json
})

/** A mapping with any keys. */
export const mapping = (item: Shape): Shape<Json> =>
  withEntries(
    (given, place) => Object.keys(given).map((key) => [key, item.read(place.at(key))]),
    (definitions) => ({ type: "object", required: [], properties: {}, additionalProperties: item.json(definitions) })
  )

export interface Key {
  readonly shape: Shape
  readonly description: string
  readonly required?: boolean
  /** What other libraries call it. */
  readonly otherNames?: RegExp | undefined
}

export type Keys = Readonly<Record<string, Key>>

/** A mapping with known keys. Those that start with `ownPrefix` are the user's, and are passed over. */
export const struct = (keys: Keys, ownPrefix?: string): Shape<Json> => {
  const known = Object.entries(keys)
  const isUnknown = (key: string) =>
    !Object.hasOwn(keys, key) && !(ownPrefix !== undefined && key.startsWith(ownPrefix))
  const unknown = (key: string, place: Place) =>
    new Misfit(WRONG_INSIDE, [
      { ...place.at(key).problem("is an unknown key"), unknown: { key, among: keys, ownPrefix } }
    ])
  return withEntries(
    (given, place) => [
      ...Object.keys(given)
        .filter(isUnknown)
        .map((key) => [key, unknown(key, place)] as const),
      ...known.flatMap(([key, { required, shape }]): Array<[string, unknown]> => {
        if (Object.hasOwn(given, key)) return [[key, shape.read(place.at(key))]]
        return required === true ? [[key, wrongValue(place.at(key).problem("is missing"))]] : []
      })
    ],
    (definitions) => ({
      type: "object",
      required: known.filter(([, { required }]) => required).map(([key]) => key),
      properties: Object.fromEntries(
        known.map(([key, { description, shape }]) => [key, described(shape.json(definitions), description)])
      ),
      ...(ownPrefix !== undefined && { patternProperties: { [`^${ownPrefix}[\\s\\S]*?$`]: {} } }),
      additionalProperties: false
    })
  )
}
