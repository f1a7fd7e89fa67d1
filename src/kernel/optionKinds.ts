/**
 * Options as plain data: kind, range, default and meaning. The checks in code, the schema of a configuration file and
 * the manual's tables are all made from it.
 */
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type { Range } from "./options.js"

/** What any option may say of itself. */
export interface Common {
  /** Whether it must be given. In a file it may be inherited. */
  readonly required?: true
  /** What stands for it when it is left out, or a function that makes that of the checked options before it. */
  readonly default?: unknown
  /** The default in words, where it is a function or the stage decides it. */
  readonly defaultText?: string
  /** What other libraries call it, in lower case without separators. Such a name is answered with this one. */
  readonly otherNames?: RegExp
  /** In a file: whether a service that gives these other options still inherits this one. */
  readonly isInheritedWith?: (own: Given) => boolean
  /** @internal In a file: whether it is missing beside these other options. The stage checks that in code. */
  readonly isRequiredWith?: (given: Given) => boolean
  /** @internal In a file: whether a text, list or mapping may be empty, and a group's key may have nothing after it. */
  readonly mayBeEmpty?: boolean
  /** @internal In a file: the most entries of a mapping. */
  readonly most?: number
  /** @internal In a file: a group's keys that start with this are the user's own, and are passed over. */
  readonly ownPrefix?: string
  /** @internal For a group that a file has in several places: the name of its one definition in the JSON Schema. */
  readonly title?: string
}

export interface Bounds extends Range {
  /** Another option, which this one may not be below. */
  readonly atLeast?: string
  /** Another option, which this one may not be above. */
  readonly atMost?: string
}

export type Given = Readonly<Record<string, unknown>>

/** Builds a part of a stage, such as a budget, that keeps its state when a reload builds the stage anew. */
export type Keep = <Options, A>(
  part: { readonly make: (options: Options) => Effect.Effect<A> },
  options: Options
) => Effect.Effect<A>

export interface Custom {
  /** It completes "must be". */
  readonly expected: string
  /** How a file describes such a value. Without it, the option is for code alone. */
  readonly file?: {
    readonly option: Option
    /** `written` has passed the checks of `option`. Its keys are in camel case, and its durations are milliseconds. */
    readonly convert: (written: never, keep: Keep) => unknown
  }
}

export type Option = Common & { readonly meaning: string | undefined } & (
    | ({ readonly kind: "number" | "integer" | "duration" } & Bounds)
    | { readonly kind: "text" }
    | { readonly kind: "choice"; readonly values: ReadonlyArray<string | number | boolean> }
    | { readonly kind: "group"; readonly fields: Fields }
    | { readonly kind: "list"; readonly item: Option; readonly most: number }
    | { readonly kind: "mapping"; readonly item: Option }
    | { readonly kind: "either"; readonly members: ReadonlyArray<Option> }
    | ({ readonly kind: "custom"; readonly is: (value: unknown) => boolean } & Custom)
  )

export type Fields = Readonly<Record<string, Option>>

/** An option that takes `In` and is checked into `Out`. `Traits` says whether it is required or has a default. */
export type Typed<In, Out, Traits = unknown> = Option & Traits & { readonly types?: readonly [In, Out] }

interface HasTypes {
  readonly types?: readonly [unknown, unknown]
}
export type InputOf<O> = O extends HasTypes ? NonNullable<O["types"]>[0] : never
export type OutputOf<O> = O extends HasTypes ? NonNullable<O["types"]>[1] : never

type Flat<T> = { [K in keyof T]: T[K] } & {}
type RequiredKeys<F> = { [K in keyof F]: F[K] extends { readonly required: true } ? K : never }[keyof F]

/** The options as a caller gives them. */
export type OptionsOf<F> = Flat<
  { readonly [K in RequiredKeys<F>]: InputOf<F[K]> } & {
    readonly [K in Exclude<keyof F, RequiredKeys<F>>]?: InputOf<F[K]> | undefined
  }
>

/** The options once checked, with their defaults. A duration such as `window` becomes `windowMillis`. */
export type ValuesOf<F> = Flat<{
  readonly [K in keyof F & string as F[K] extends { readonly kind: "duration" } ? `${K}Millis` : K]:
    OutputOf<F[K]> | (F[K] extends { readonly required: true } | { readonly default: unknown } ? never : undefined)
}>

const make = (kind: Option["kind"], traits: object | undefined, meaning: string | undefined, rest?: object) =>
  ({ kind, meaning, ...rest, ...traits }) as never

/** A number, which is finite unless `infinite` is set. */
export const number = <const T extends Bounds & Common>(traits: T, meaning?: string): Typed<number, number, T> =>
  make("number", traits, meaning)

/** A whole number. */
export const integer = <const T extends Bounds & Common>(traits: T, meaning?: string): Typed<number, number, T> =>
  make("integer", traits, meaning)

/** A `DurationInput`, never negative. Its bounds and its checked value are milliseconds. */
export const duration = <const T extends Bounds & Common>(
  traits: T,
  meaning?: string
): Typed<Duration.DurationInput, number, T & { readonly kind: "duration" }> => make("duration", traits, meaning)

/** A string that is not empty. */
export const text = <const T extends Common>(traits: T, meaning?: string): Typed<string, string, T> =>
  make("text", traits, meaning)

/** One of a few fixed values. */
export const choice = <const Value extends string | number | boolean, const T extends Common = {}>(
  values: ReadonlyArray<Value>,
  traits?: T,
  meaning?: string
): Typed<Value, Value, T> => make("choice", traits, meaning, { values })

/** `true` or `false`. */
export const boolean = <const T extends Common>(traits: T, meaning?: string): Typed<boolean, boolean, T> =>
  choice([true, false], traits, meaning)

/** An object of further options. */
export const group = <F extends Fields, const T extends Common = {}>(
  fields: F,
  traits?: T,
  meaning?: string
): Typed<OptionsOf<F>, ValuesOf<F>, T> => make("group", traits, meaning, { fields })

/** A group that `false` switches off. `true` gives it its defaults. */
export const toggle = <F extends Fields, const T extends Common>(
  fields: F,
  traits: T,
  meaning?: string
): Typed<OptionsOf<F> | boolean, ValuesOf<F> | false, T> =>
  make("either", traits, meaning, { members: [group(fields), boolean({})] })

/** From 1 to `most` values of one kind. */
export const list = <Item extends Option, const T extends Common & { readonly most: number }>(
  item: Item,
  traits: T,
  meaning?: string
): Typed<ReadonlyArray<InputOf<Item>>, ReadonlyArray<OutputOf<Item>>, T> => make("list", traits, meaning, { item })

/** Values of one kind, under names that the caller chooses. */
export const mapping = <Item extends Option, const T extends Common>(
  item: Item,
  traits: T,
  meaning?: string
): Typed<Readonly<Record<string, InputOf<Item>>>, Readonly<Record<string, OutputOf<Item>>>, T> =>
  make("mapping", traits, meaning, { item })

/** One of several kinds, told apart by the value's type. Of several groups, it is the one whose own keys are given. */
export const either = <const Members extends ReadonlyArray<Option>, const T extends Common = {}>(
  members: Members,
  traits?: T,
  meaning?: string
): Typed<InputOf<Members[number]>, OutputOf<Members[number]>, T> => make("either", traits, meaning, { members })

/** A value that only code can make, such as a function or a `Schedule`. */
export const custom = <Value, const T extends Common & Custom>(
  is: (value: unknown) => value is Value,
  traits: T,
  meaning?: string
): Typed<Value, Value, T> => make("custom", traits, meaning, { is })

/** A function of the type `F`. */
export const callback = <F>(traits: Pick<Common, "defaultText">, meaning?: string): Typed<F, F> =>
  custom((value): value is F => typeof value === "function", { expected: "a function", ...traits }, meaning)
