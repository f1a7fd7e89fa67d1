/**
 * Reads the values of a scenario, from code or from a file, and notes every one that is wrong. A wrong value reads as
 * a harmless one, so that the rest is still checked. The keys that are read are the keys that a file may have.
 */
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import type { Place } from "../../config/document.js"
import { mustBe, nearest, type Problem, quote, withAdvice } from "../../config/problems.js"
import { BadOption, checkOf, type Range, toMillis } from "../../kernel/options.js"
import { count } from "../limits.js"

const check = checkOf("Scenario")

export interface Reading {
  readonly problems: Array<Problem>
  /** Given for a file, whose durations need a unit, and in which an empty value is a mistake. */
  readonly fileDuration?: (place: Place) => Either.Either<number, ReadonlyArray<Problem>>
}

/** How a field was read, from which the JSON Schema is made. A mapping of fixed keys has only its children. */
export type Asked = (
  | { readonly kind: "number" | "integer" | "list" | "mapping"; readonly range: Range }
  | { readonly kind: "choice"; readonly allowed: ReadonlyArray<unknown> }
  | { readonly kind: "duration" | "flag" | "text" | "policy" }
) & { readonly isRequired?: boolean }

export class Field {
  asked: Asked | undefined
  /** Those that have been asked for. */
  readonly children: Map<string | number, Field> = new Map()
  #millis: number | undefined

  constructor(
    readonly place: Place,
    private readonly reading: Reading
  ) {}

  get value(): unknown {
    return this.place.value
  }

  get isGiven(): boolean {
    return this.value !== undefined && (this.value !== null || this.reading.fileDuration !== undefined)
  }

  /** The value, with each duration that has been read in milliseconds. */
  get decoded(): unknown {
    if (this.children.size === 0) return this.#millis ?? this.value
    if (Array.isArray(this.value)) return this.value.map((_, index) => this.at(index).decoded)
    return Object.fromEntries(Object.keys(this.value ?? {}).map((key) => [key, this.at(key).decoded]))
  }

  at(key: string | number): Field {
    if (!this.children.has(key)) {
      const isMisshapen = typeof key === "string" && !Predicate.isRecord(this.value ?? {})
      if (isMisshapen) this.mustBe("a mapping")
      // The keys of what is no mapping are not reported as missing too.
      const reading = isMisshapen ? { ...this.reading, problems: [] } : this.reading
      this.children.set(key, new Field(this.place.at(key), reading))
    }
    return this.children.get(key)!
  }

  refuse(message: string): void {
    this.reading.problems.push(this.place.problem(message))
  }

  mustBe(expected: string): void {
    this.refuse(mustBe(expected, this.value))
  }

  /** Refuses each key, at any depth, that has not been asked for. */
  refuseUnknownKeys(ownPrefix?: string): void {
    if (this.children.size === 0) return
    const among = Object.fromEntries([...this.children.keys()].map((key) => [key, {}]))
    for (const key of Predicate.isRecord(this.value) ? Object.keys(this.value) : []) {
      if (this.children.has(key)) continue
      this.reading.problems.push(withAdvice(this.place.at(key).problem("is an unknown key"), { key, among, ownPrefix }))
    }
    for (const child of this.children.values()) child.refuseUnknownKeys()
  }

  optional<A>(read: (field: Field) => A): A | undefined {
    return this.isGiven ? read(this) : undefined
  }

  number(range: Range, otherwise?: number): number {
    return this.#read({ kind: "number", range }, otherwise, NaN, () =>
      check.number("", this.#expect(Predicate.isNumber, "a number"), range)
    )
  }

  integer(range: Range, otherwise?: number): number {
    return this.#read({ kind: "integer", range }, otherwise, NaN, () =>
      check.integer("", this.#expect(Predicate.isNumber, "a number"), range)
    )
  }

  millis(range: Range, otherwise?: number): number {
    return this.#read({ kind: "duration" }, otherwise, NaN, () => {
      const read = this.reading.fileDuration?.(this.place) ?? Either.right(toMillis(this.value))
      if (Either.isRight(read)) return (this.#millis = check.millis("", read.right, range))
      this.reading.problems.push(...read.left)
      return NaN
    })
  }

  oneOf<const T>(allowed: ReadonlyArray<T>, otherwise?: T): T | undefined {
    return this.#read<T | undefined>({ kind: "choice", allowed }, otherwise, undefined, () =>
      check.oneOf("", this.value, allowed)
    )
  }

  flag(otherwise: boolean): boolean {
    return this.#read({ kind: "flag" }, otherwise, otherwise, () => this.#expect(Predicate.isBoolean, "true or false"))
  }

  text(otherwise?: string): string {
    const isText = (value: unknown): value is string => typeof value === "string" && value.trim() !== ""
    return this.#read({ kind: "text" }, otherwise, "", () => this.#expect(isText, "text"))
  }

  /** The index among `names` of the one that is given, or -1. */
  nameIn(names: ReadonlyArray<string>, kind: string, name = this.text()): number {
    const index = names.indexOf(name)
    if (index < 0 && name !== "" && names.length > 0) {
      this.refuse(`there is no ${kind} ${quote(name)}; the nearest is ${quote(nearest(name, names))}`)
    }
    return index
  }

  items(least: number, most: number): ReadonlyArray<Field> {
    const keys = this.#keys("list", least, most, () => [...this.#expect(Array.isArray, "a list").keys()])
    return keys.map((index) => this.at(index))
  }

  entries(least: number, most: number): ReadonlyArray<readonly [string, Field]> {
    const names = this.#keys("mapping", least, most, () => Object.keys(this.#expect(Predicate.isRecord, "a mapping")))
    for (const name of names) if (name.trim() === "") this.at(name).refuse("needs a name")
    return names.map((name) => [name, this.at(name)])
  }

  #keys<K>(kind: "list" | "mapping", least: number, most: number, read: () => Array<K>): ReadonlyArray<K> {
    const keys = this.#read<Array<K> | undefined>(
      { kind, range: { min: least, max: most } },
      least === 0 ? [] : undefined,
      undefined,
      read
    )
    if (keys === undefined) return []
    if (keys.length < least) this.refuse("must not be empty")
    if (keys.length <= most) return keys
    this.refuse(`holds ${count(keys.length)} entries, and the limit is ${count(most)}`)
    return []
  }

  #expect<A>(is: (value: unknown) => value is A, expected: string): A {
    const { value } = this
    return is(value) ? value : check.refuse("", value, expected)
  }

  #read<A>(asked: Asked, otherwise: A | undefined, harmless: A, read: () => A): A {
    this.asked ??= { ...asked, isRequired: otherwise === undefined }
    if (!this.isGiven) {
      if (otherwise === undefined) this.refuse("is missing")
      return otherwise ?? harmless
    }
    try {
      return read()
    } catch (error) {
      if (!(error instanceof BadOption)) throw error
      this.mustBe(error.expected.replace(' such as "5 seconds"', ""))
      return harmless
    }
  }
}
