/**
 * A seeded generator whose state can be copied: O'Neill's PCG32 (XSH RR), with its 64-bit numbers held as two halves.
 */

/** The state and the increment, each with its high half first. */
export type PcgState = readonly [number, number, number, number]

const MULTIPLIER_HIGH = 0x5851f42d
const MULTIPLIER_LOW = 0x4c957f2d
const WORD = 2 ** 32

/** The high half of the product of two unsigned 32-bit numbers. */
const multiplyHigh = (a: number, b: number): number =>
  Math.floor(((a >>> 16) * b + Math.floor(((a & 0xffff) * b) / 0x10000)) / 0x10000)

export class Pcg {
  readonly #words = new Uint32Array([0, 0, 0x14057b7e, 0xf767814f])

  /** Generators with different `stream`s give different numbers for one seed. */
  constructor(seedHigh: number, seedLow: number, stream?: number) {
    if (stream !== undefined) this.#words.set([0, stream | 1], 2)
    this.#next()
    this.#setSum(this.#words[0]!, this.#words[1]!, seedHigh >>> 0, seedLow >>> 0)
    this.#next()
  }

  getState(): PcgState {
    const words = this.#words
    return [words[0]!, words[1]!, words[2]!, words[3]!]
  }

  setState(state: PcgState): void {
    this.#words.set(state)
  }

  /** From 0 up to 1, with 53 random bits. */
  number(): number {
    return ((this.#next() & 0x03ffffff) * 2 ** 27 + (this.#next() & 0x07ffffff)) / 2 ** 53
  }

  #setSum(high: number, low: number, addedHigh: number, addedLow: number): void {
    this.#words[0] = high + addedHigh + (low + addedLow >= WORD ? 1 : 0)
    this.#words[1] = low + addedLow
  }

  #next(): number {
    const words = this.#words
    const high = words[0]!
    const low = words[1]!
    const productHigh =
      multiplyHigh(low, MULTIPLIER_LOW) + Math.imul(low, MULTIPLIER_HIGH) + Math.imul(high, MULTIPLIER_LOW)
    this.#setSum(productHigh, Math.imul(low, MULTIPLIER_LOW) >>> 0, words[2]!, words[3]!)
    const mixed = ((low ^ ((low >>> 18) | (high << 14))) >>> 27) | ((high ^ (high >>> 18)) << 5)
    const rotation = high >>> 27
    return (mixed >>> rotation) | (mixed << -rotation)
  }
}
