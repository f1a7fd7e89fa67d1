import { base, faults } from "../../support/auto/faults.js"
import { testFault } from "../../support/auto/table.js"

/** One fault of each kind, at a fifth of the base case's size. The whole table is in the slow file. */
const names = ["down", "packets lost", "30% fail", "8x slower, briefly", "short spike, shed", "quota, fixed window"]
const setup = { ...base, workers: 2, callsPerSecond: 20, warmUp: 1 }

for (const name of names)
  testFault(
    setup,
    faults.find((fault) => fault.name === name)!
  )
