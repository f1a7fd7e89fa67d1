/**
 * Reads the values of a scenario, from code or from a file, and notes every one that is wrong. A wrong value reads as
 * a harmless one, so that the rest is still checked.
 */
import * as Predicate from "effect/Predicate"
import type { Path, Place } from "../../config/document.js"
import { nearest, type Problem, quote } from "../../config/problems.js"
import { BadOption, checkOf, type Range } from "../../kernel/options.js"
import { count } from "../limits.js"

const check = checkOf("Scenario")

export interface Reading {
  readonly problems: Array<Problem>
  /** A file and code write durations differently. It gives `NaN` for anything else. */
  readonly toMillis: (value: unknown) => number
}

export class Field {
  constructor(
    private readonly place: Place,
    private readonly reading: Reading
  ) {}

  get value(): unknown {
    return this.place.value ?? undefined
  }

  get isGiven(): boolean {
    return this.value !== undefined
  }

  at(...path: Path): Field {
    return new Field(this.place.at(...path), this.reading)
  }

  refuse(message: string): void {
    this.reading.problems.push(this.place.problem(message))
  }

  number(range: Range, otherwise?: number): number {
    return this.#read(otherwise, NaN, () => check.number("", this.value, range))
  }

  integer(range: Range, otherwise?: number): number {
    return this.#read(otherwise, NaN, () => check.integer("", this.value, range))
  }

  millis(range: Range, otherwise?: number): number {
    return this.#read(otherwise, NaN, () => check.millis("", this.reading.toMillis(this.value), range))
  }

  oneOf<const T>(allowed: ReadonlyArray<T>, otherwise?: T): T | undefined {
    return this.#read<T | undefined>(otherwise, undefined, () => check.oneOf("", this.value, allowed))
  }

  flag(otherwise: boolean): boolean {
    return this.oneOf([true, false], otherwise) ?? otherwise
  }

  text(otherwise?: string): string {
    const { value } = this
    return this.#read(otherwise, "", () =>
      typeof value === "string" && value.trim() !== "" ? value : check.refuse("", value, "text")
    )
  }

  /** The place among `names` of the one that is given, or -1. */
  nameIn(names: ReadonlyArray<string>, kind: string, name = this.text()): number {
    const index = names.indexOf(name)
    if (index < 0 && name !== "" && names.length > 0) {
      this.refuse(`there is no ${kind} ${quote(name)}; the nearest is ${quote(nearest(name, names))}`)
    }
    return index
  }

  items(least: number, most: number): ReadonlyArray<Field> {
    const list = this.#read<ReadonlyArray<unknown> | undefined>(least === 0 ? [] : undefined, undefined, () =>
      Array.isArray(this.value) ? this.value : check.refuse("", this.value, "a list")
    )
    return list !== undefined && this.#fits(list.length, least, most) ? list.map((_, index) => this.at(index)) : []
  }

  entries(least: number, most: number): ReadonlyArray<readonly [string, Field]> {
    const names = this.#read<ReadonlyArray<string> | undefined>(least === 0 ? [] : undefined, undefined, () =>
      Predicate.isRecord(this.value) ? Object.keys(this.value) : check.refuse("", this.value, "a mapping")
    )
    if (names === undefined || !this.#fits(names.length, least, most)) return []
    for (const name of names) if (name.trim() === "") this.at(name).refuse("needs a name")
    return names.map((name) => [name, this.at(name)])
  }

  #fits(size: number, least: number, most: number): boolean {
    if (size < least) this.refuse("must not be empty")
    if (size > most) this.refuse(`holds ${count(size)} entries, and the limit is ${count(most)}`)
    return size >= least && size <= most
  }

  #read<A>(otherwise: A | undefined, harmless: A, read: () => A): A {
    if (!this.isGiven) {
      if (otherwise === undefined) this.refuse("is missing")
      return otherwise ?? harmless
    }
    try {
      return read()
    } catch (error) {
      if (!(error instanceof BadOption)) throw error
      this.refuse(`must be ${error.expected.replace(' such as "5 seconds"', "")}, but is ${quote(this.value)}`)
      return harmless
    }
  }
}
