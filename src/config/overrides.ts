/**
 * Values from Effect's `Config`, by default environment variables, laid over a file. A variable's name is a key's
 * path in capitals, such as `RESILIENCE_SERVICES_USER_SERVICE_RETRY_TIMES`.
 */
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import { keysAt, textAt } from "../compat/configNames.js"
import type { Option } from "../kernel/optionKinds.js"
import { MAX_DEPTH, parseDocument, type Place, placeOf } from "./document.js"
import { fieldsOf } from "./fileOptions.js"
import type { Format } from "./format.js"
import { invalid, type InvalidConfig, type Problem } from "./problems.js"
import { nearest, nearMiss } from "../lib/nearest.js"

type Keys = ReadonlyArray<string>

/** Each variable is a policy of one key, which takes part in inheritance as the file's own do. */
export interface Layers {
  readonly all: ReadonlyArray<Place>
  readonly defaults: ReadonlyArray<Place>
  readonly of: (service: string) => ReadonlyArray<Place>
  readonly problems: ReadonlyArray<Problem>
}

export type Overrides = (services: Keys) => Layers

export const noOverrides: Overrides = () => ({ all: [], defaults: [], of: () => [], problems: [] })

const NO_KEY = "names no key"

const nameOf = (keys: Keys): string =>
  keys
    .join("_")
    .toUpperCase()
    .replace(/[^\p{L}\p{N}]+/gu, "_")

const keysIn = (option: Option): ReadonlyArray<Keys> =>
  Object.entries(fieldsOf(option)).flatMap(([key, field]) => [[], ...keysIn(field)].map((rest) => [key, ...rest]))

/**
 * The values whose names have one of some starts, however the provider splits a name into a path. It lists the names
 * instead of asking for those it knows, so that a misspelt one is found too.
 */
const variablesOf = (starts: Keys, keys: Keys): Effect.Effect<ReadonlyArray<readonly [string, string]>, unknown> =>
  Effect.gen(function* () {
    const name = nameOf([...keys, ""])
    const isWanted = starts.some((start) => name.startsWith(start))
    if (keys.length > MAX_DEPTH || !(isWanted || starts.some((start) => start.startsWith(name)))) return []
    const text = isWanted ? yield* textAt(keys) : ""
    const below = yield* Effect.forEach(yield* keysAt(keys), (key) => variablesOf(starts, [...keys, key]))
    return [...(text.trim() === "" ? [] : [[nameOf(keys), text] as const]), ...below.flat()]
  })

const renamed = (place: Place, variable: string): Place => ({
  value: place.value,
  at: (...path) => renamed(place.at(...path), variable),
  problem: (message) => ({ path: variable, message })
})

const layerOf = (variable: string, text: string, keys: Keys): Place => {
  const value = Either.match(parseDocument(text), { onLeft: () => text, onRight: ({ root }) => root.value })
  return renamed(placeOf(keys.reduceRight((inner, key) => ({ [key]: inner }), value)), variable)
}

/** The variables are read once. In a service's name, anything but letters and digits is written as `_`. */
export const readOverrides = (
  prefix: string,
  source: string,
  format: Format
): Effect.Effect<Overrides, InvalidConfig> =>
  Effect.gen(function* () {
    const found = yield* Effect.mapError(
      variablesOf([nameOf([prefix, "defaults", ""]), nameOf([prefix, "services", ""])], []),
      (error) => invalid(source, [{ path: prefix, message: `cannot be read: ${String(error)}` }])
    )
    // A name sorts before those that extend it, so the more exact variable wins.
    const variables = found.toSorted(([a], [b]) => (a < b ? -1 : 1))
    const keysByName = new Map(keysIn(format.option).map((keys) => [nameOf(keys), keys]))

    return (services) => {
      const owners = [undefined, ...services].map((service) => ({
        service,
        start: nameOf([prefix, ...(service === undefined ? ["defaults"] : ["services", service]), ""])
      }))
      const layers: Array<{ readonly service: string | undefined; readonly place: Place }> = []
      const problems: Array<Problem> = []
      for (const [variable, text] of variables) {
        const matches = owners.flatMap(({ service, start }) => {
          const keys = variable.startsWith(start) ? keysByName.get(variable.slice(start.length)) : undefined
          return keys === undefined ? [] : [{ service, place: layerOf(variable, text, keys) }]
        })
        if (matches.length === 1) layers.push(...matches)
        else if (matches.length > 1) {
          problems.push({ path: variable, message: `could mean ${matches.map(({ service }) => service).join(" or ")}` })
        } else {
          const starts = owners.map(({ start }) => start)
          const start = starts.findLast((each) => variable.startsWith(each)) ?? nearest(variable, starts)!
          const key = nearMiss(variable.slice(start.length), keysByName.keys())
          problems.push(
            key === undefined
              ? { path: variable, message: NO_KEY }
              : { path: variable, message: `${NO_KEY}; the nearest valid name is ${start + key}`, nearest: start + key }
          )
        }
      }
      const of = (name?: string) => layers.filter(({ service }) => service === name).map(({ place }) => place)
      return { all: layers.map(({ place }) => place), defaults: of(), of, problems }
    }
  })

const isStray = (problem: Problem): boolean => problem.message.startsWith(NO_KEY)

/** Once running, a service may leave the file while a variable still names it. */
export const ignoringStrays =
  (overrides: Overrides): Overrides =>
  (services) => {
    const layers = overrides(services)
    return { ...layers, problems: layers.problems.filter((problem) => !isStray(problem)) }
  }

/** The variables that name no key of these services. */
export const straysOf = (overrides: Overrides, services: Keys): Keys =>
  overrides(services)
    .problems.filter(isStray)
    .map(({ path }) => path)
