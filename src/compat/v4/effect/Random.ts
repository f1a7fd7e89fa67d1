import * as Effect from "effect/Effect"
import * as Hash from "effect/Hash"
import { Pcg } from "../../../lib/pcg.js"

export * from "effect/Random"
export { nextBetween as nextRange } from "effect/Random"

export const make = (seed: string): { readonly next: Effect.Effect<number> } => {
  const generator = new Pcg(0, Hash.string(seed))
  return { next: Effect.sync(() => generator.number()) }
}
