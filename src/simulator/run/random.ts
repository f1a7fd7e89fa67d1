/**
 * The randomness of the simulated world. It is apart from Effect's `Random`, which the policies draw from, so that no
 * policy can change when a request arrives.
 */
import { PCGRandom } from "effect/Utils"

export type Chance = PCGRandom

const WORD = 2 ** 32

export const chanceOf = (seed: number): Chance => new PCGRandom(Math.floor(seed / WORD), seed)

/** A generator whose draws, however many, leave its parent's untouched. */
export const split = (parent: Chance): Chance =>
  new PCGRandom(Math.floor(parent.number() * WORD), Math.floor(parent.number() * WORD))

/** With a mean of 1. */
export const exponential = (chance: Chance): number => -Math.log(1 - chance.number())

/** With a mean of 0 and a deviation of 1, by Box and Muller's method. */
export const normal = (chance: Chance): number =>
  Math.sqrt(2 * exponential(chance)) * Math.cos(2 * Math.PI * chance.number())

export const happens = (chance: Chance, share: number): boolean => share > 0 && (share >= 1 || chance.number() < share)
