/**
 * What a policy in a file may hold: the stages of the standard order, any of the user's own, and the phase timeouts.
 * Files are kept for years, so a key is never removed or given a new meaning.
 */
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Str from "effect/String"
import { type Entry, optionOf, type StageDescriptor, stageFor } from "../kernel/entry.js"
import {
  boolean,
  choice,
  duration,
  either,
  type Fields,
  type Given,
  group,
  type Keep,
  type Option,
  type Typed
} from "../kernel/optionKinds.js"
import { checkOf } from "../kernel/options.js"
import { membersOf } from "../kernel/readOptions.js"
import { fileOrder, sharedParts } from "../stages/standard/fileOrder.js"
import { phaseOptions } from "../transport/phaseOptions.js"
import { asLayer, inFile, toCode } from "./fileOptions.js"
import { type Sections, sections } from "./sections.js"

/** A policy as it was written, with its durations in milliseconds. */
export interface PolicySpec {
  readonly connect_timeout?: number | false
  readonly read_timeout?: number | false
  readonly write_timeout?: number | false
  readonly hung_after?: number
  readonly repeatable?: boolean | "unknown"
  readonly force?: "open" | "closed" | "paused" | false
  readonly shadow?: boolean
  readonly [stage: string]: unknown
}

export interface Format {
  /** Outermost first. */
  readonly entries: ReadonlyArray<Entry>
  /** A whole policy, in a file's terms. */
  readonly option: Option
  /** What the defaults, one service or one variable may write of it. A name with nothing after it changes nothing. */
  readonly layer: Typed<unknown, PolicySpec>
}

const phases: Fields = Object.fromEntries(
  Object.entries(phaseOptions).map(([name, phase]) => [
    `${name}Timeout`,
    either([phase, choice([false])], { default: phase.default }, phase.meaning)
  ])
)
const hungAfter = duration(
  { above: 0, infinite: true },
  "Work that has run this long when its caller leaves counts against the dependency."
)
const repeatable = choice(
  [true, false, "unknown"],
  { default: "unknown" },
  "Whether calls that do not say may be retried and run twice at once. Say true for reads, and false for writes."
)
const force = choice(
  ["open", "closed", "paused", false],
  { default: false },
  "Overrules the policy: open refuses every call, closed sends every call past the breaker, and paused has calls wait."
)
const inherit = boolean({ default: true }, "With false, this takes nothing from the defaults.")
const shadow = boolean({}, "With true, this stage only reports what it would have done. Default: as its policy says.")
const allInShadow = boolean({ default: false }, "With true, its stages only report what they would have done.")

const others: Fields = {
  repeatable,
  force,
  hungAfter,
  shadow: allInShadow,
  ...Record.map(sections, ({ fields, meaning }) => group({ ...fields, inherit }, {}, meaning))
}

/** A stage that is written as a duration has a mapping too, as a home for `shadow`. */
const durationOf = (entry: Entry): Option | undefined =>
  membersOf(entry.fileOption ?? optionOf(entry)).find(({ kind }) => kind === "duration")

/** The entries that a whole policy takes as options of its own. */
export const takenBy = (entry: Entry): ReadonlyArray<Entry> => fileOrder.filter(({ key }) => entry.takes?.includes(key))

/** The entries that cannot stand beside this one. */
export const rivalsOf = (entry: Entry): ReadonlyArray<Entry> =>
  fileOrder.filter(({ key, replaces }) => entry.replaces?.includes(key) ?? replaces?.includes(entry.key))

/** `false` leaves the stage out. Where it is always a mapping, `true` is the stage with whatever it inherits. */
const fieldOf = (entry: Entry): Option => {
  const { fileOption = optionOf(entry), meaning = entry.stages[0]!.meaning, otherNames } = entry
  const isOwn = (_: Option, key: string) => !takenBy(entry).some((taken) => taken.key === key)
  const members = membersOf(fileOption).flatMap((each) => {
    if (each.kind === "group") return [group({ ...Record.filter(each.fields, isOwn), shadow, inherit })]
    if (each !== durationOf(entry)) return [each]
    return [each, group({ duration: { ...each, required: true, meaning: "Its duration." }, shadow, inherit })]
  })
  const onOrOff = members.every(({ kind }) => kind === "group") ? boolean({}) : choice([false])
  return either([...members, onOrOff], otherNames === undefined ? {} : { otherNames }, meaning)
}

const withOwn = (entries: ReadonlyArray<Entry>, stage: StageDescriptor, index: number): ReadonlyArray<Entry> => {
  const { refuse } = checkOf("Policies")
  if (!Predicate.hasProperty(stage, "check")) refuse(["stages", index], stage, "what Stage.define returns")
  const key = Str.snakeToCamel(stage.name.replace(/[^a-zA-Z\d]+/g, "_"))
  const taken = [...Object.keys(phases), ...Object.keys(others), ...entries.flatMap((each) => [each.key, each.longKey])]
  if (taken.includes(key)) refuse(["stages", index, "name"], stage.name, "one that no other key of a policy has")
  const keys = entries.map((each) => Str.camelToSnake(each.key))
  const outside = checkOf("Policies").oneOf(`stages[${index}].outside`, stage.outside ?? keys.at(-1), keys)
  return entries.toSpliced(keys.indexOf(outside), 0, { key, stages: [stage] })
}

export const makeFormat = (ownStages: ReadonlyArray<StageDescriptor>): Format => {
  const entries = ownStages.reduce(withOwn, fileOrder)
  const formWith = (keyOf: (entry: Entry) => string) =>
    group({
      ...phases,
      ...Object.fromEntries(entries.map((entry) => [keyOf(entry), fieldOf(entry)])),
      ...others
    })
  // As two forms, a stage's two names exclude and displace each other.
  const option = inFile(either([formWith(({ key, longKey }) => longKey ?? key), formWith(({ key }) => key)]))!
  const layer: Option = { ...membersOf(asLayer(option))[0]!, title: "Policy", mayBeEmpty: true }
  return { entries, option, layer }
}

export const standardFormat: Format = makeFormat([])

/** The keys under which a file may write a stage. */
export const keysOf = ({ key, longKey }: Entry): ReadonlyArray<string> =>
  (longKey === undefined ? [key] : [longKey, key]).map(Str.camelToSnake)

/** A stage as the policy writes it, or `undefined` if the policy lacks it. */
export const writtenOf = (spec: PolicySpec, entry: Entry): unknown => {
  const [written] = keysOf(entry).flatMap((key) => spec[key] ?? [])
  return written === false ? undefined : written === true ? {} : written
}

/** A policy may say `repeatable` itself, or as an option of `auto`. */
export const repeatableInAuto = ({ auto }: PolicySpec): unknown =>
  Predicate.isRecord(auto) ? auto.repeatable : undefined

export const isInShadow = (spec: PolicySpec, entry: Entry): boolean => {
  const written = writtenOf(spec, entry)
  return ((Predicate.isRecord(written) ? written.shadow : undefined) ?? spec.shadow) === true
}

/** A whole policy in shadow changes nothing of a stage that is enforced. */
export const bearsOn = (spec: PolicySpec, whole: Entry, entry: Entry): boolean =>
  writtenOf(spec, whole) !== undefined && (!isInShadow(spec, whole) || isInShadow(spec, entry))

/** What a policy writes of a stage's own options. */
const ownOptionsOf = (spec: PolicySpec, entry: Entry): unknown => {
  const written = writtenOf(spec, entry)
  if (!Predicate.isRecord(written)) return written
  return durationOf(entry) !== undefined && "duration" in written ? written.duration : Record.remove(written, "shadow")
}

/** The entries that a policy builds, outermost first. */
export const entriesOf = (spec: PolicySpec, format: Format): ReadonlyArray<Entry> => {
  const present = format.entries.filter((entry) => writtenOf(spec, entry) !== undefined)
  const taken = present.flatMap((whole) => takenBy(whole).filter((each) => bearsOn(spec, whole, each)))
  return present.filter((entry) => !taken.includes(entry))
}

const optionsOf = (spec: PolicySpec, entry: Entry, keep: Keep): unknown =>
  takenBy(entry).reduce(
    (all, each) => ({ ...(all as object), [each.key]: optionsOf(spec, each, keep) }),
    toCode(entry.fileOption ?? optionOf(entry), ownOptionsOf(spec, entry), keep)
  )

/** The stage that a service's policy describes for an entry, and its options as code would give them. */
export const describedStage = (
  service: string,
  spec: PolicySpec,
  entry: Entry,
  keep: Keep
): { readonly stage: StageDescriptor; readonly options: never } => {
  const named = <Options>(part: object, options: Options): Options =>
    sharedParts.has(part) ? { name: service, ...options } : options
  const own = optionsOf(spec, entry, (part, options) => keep(part, named(part, options)))
  if (!Predicate.isRecord(own)) return { stage: stageFor(entry, own, entry.key)!, options: own as never }
  const given = fileOrder.reduce<Given>(
    (all, whole) =>
      whole.defaultsFor === undefined || !bearsOn(spec, whole, entry)
        ? all
        : { ...whole.defaultsFor(entry.key, optionsOf(spec, whole, keep) as Given), ...all },
    own
  )
  const { options, stage = stageFor(entry, options, entry.key)! } = entry.fromFile?.(given) ?? { options: given }
  return { stage, options: named(stage, options) as never }
}

export const sectionOf = <Name extends keyof Sections>(spec: PolicySpec, name: Name): Sections[Name] =>
  toCode(group(sections[name].fields), spec[name] ?? {}) as Sections[Name]

/** In milliseconds. One that is left out has the client's default. */
export interface PhaseLimits {
  readonly connect: number | undefined
  readonly read: number | undefined
  readonly write: number | undefined
}

export const phaseLimitsOf = (spec: PolicySpec): PhaseLimits => {
  const millis = (written: number | false | undefined) => (written === false ? Infinity : written)
  return { connect: millis(spec.connect_timeout), read: millis(spec.read_timeout), write: millis(spec.write_timeout) }
}
