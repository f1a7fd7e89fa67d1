import { describe } from "vitest"
import { faults, setups } from "../../support/auto/faults.js"
import { testTable } from "../../support/auto/table.js"

for (const name of ["base", "small", "fast"]) describe(name, () => testTable(setups[name]!, faults))
