import { describe } from "vitest"
import { faults, setups } from "../../support/auto/faults.js"
import { testFault, testTable } from "../../support/auto/table.js"

for (const name of ["base", "random", "fast"]) describe(`in the ${name} setup`, () => testTable(setups[name]!, faults))

/** Twenty instances would leave each too few calls here, and a slowdown would take up half of the timeout there. */
const outOfReach = { small: /20 instances/, wide: /^8x slower$/ }

for (const [name, pattern] of Object.entries(outOfReach)) {
  const reachable = faults.filter((fault) => !pattern.test(fault.name))
  describe(`in the ${name} setup`, () => reachable.forEach((fault) => testFault(setups[name]!, fault)))
}
