/**
 * The randomness of the simulated world. It is apart from Effect's `Random`, which the policies draw from, so that no
 * policy can change when a request arrives.
 */
import { Pcg, type PcgState } from "../../lib/pcg.js"

export type Rng = Pcg

const WORD = 2 ** 32

export const rngOf = (seed: number): Rng => new Pcg(Math.floor(seed / WORD), seed)

/** A generator whose draws, however many, leave its parent's untouched. */
export const split = (parent: Rng): Rng =>
  new Pcg(Math.floor(parent.number() * WORD), Math.floor(parent.number() * WORD))

/** With a mean of 1. */
export const exponential = (rng: Rng): number => -Math.log(1 - rng.number())

/** With a mean of 0 and a deviation of 1, by Box and Muller's method. */
export const normal = (rng: Rng): number => Math.sqrt(2 * exponential(rng)) * Math.cos(2 * Math.PI * rng.number())

export const happens = (rng: Rng, share: number): boolean => share > 0 && (share >= 1 || rng.number() < share)

/** What one attempt costs a worker, and how it ends. */
export interface Work {
  readonly millis: number
  readonly fails: boolean
  /** What its failure is called. Default: `"Failed"`. */
  readonly reason?: string | undefined
}

/** The random state that decides one request's latencies and failures. */
export interface Luck {
  /** Each request has its own generator, so that it gets the same draws in every variant. */
  readonly rng: Rng
  /** The state of `rng` when the request was made. */
  readonly firstState: PcgState
  /** For the ceiling: faults that hit only a share of attempts never hit this request. */
  readonly avoidsChance?: boolean
  /** For a recorded request: the work of an attempt that starts now. */
  readonly recordedWork?: (() => Work) | undefined
}

/** A number from 0 to 1 that is the same each time for one request and one `id`. */
export const stickyDraw = ({ firstState }: Luck, id: number): number =>
  new Pcg(firstState[0], firstState[1], 2 * id).number()
