import { expect, it } from "@effect/vitest"
import { PCGRandom } from "effect/Utils"
import { Pcg } from "../../src/lib/pcg.js"

const draws = (generator: { number(): number }) => Array.from({ length: 200 }, () => generator.number())

it.each<[number, number, number?]>([
  [0, 0],
  [0, 42],
  [7, 2 ** 32 - 1],
  [-5, 123456789, 6]
])("draws what Effect 3's PCG draws for the seed %i, %i", (high, low, stream) =>
  expect(draws(new Pcg(high, low, stream))).toEqual(draws(new PCGRandom(high, low, stream)))
)

it("repeats from a copy of its state", () => {
  const [original, copy] = [new Pcg(1, 2, 4), new Pcg(0, 0)]
  copy.setState(original.getState())
  expect(draws(copy)).toEqual(draws(original))
})
