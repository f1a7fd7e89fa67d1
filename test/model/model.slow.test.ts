import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { faultsOf } from "./model.js"

// The quick test has the first hundred.
const seeds = Array.from({ length: 500 }, (_, index) => index + 101)

it.live("more random stacks of stages keep every invariant", () =>
  Effect.map(
    Effect.forEach(seeds, (seed) => faultsOf(seed)),
    (faults) => expect(faults.flat()).toEqual([])
  )
)
