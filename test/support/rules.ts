/** Random rules for property tests. Times are microseconds. */
import fc from "fast-check"
import { algorithms } from "../../src/stages/rate-limit/algorithms/meter.js"

export const ruleArbitrary = (algorithm = fc.constantFrom(...algorithms), periods = [1000, 6000, 35_000]) =>
  fc
    .record({
      algorithm,
      limit: fc.integer({ min: 1, max: 12 }),
      perMicros: fc.constantFrom(...periods),
      burst: fc.integer({ min: 1, max: 12 })
    })
    .map(({ burst, ...rule }) => ({ ...rule, capacity: rule.algorithm.endsWith("bucket") ? burst : rule.limit }))
