/**
 * Runs the model over many seeds and prints each one that fails: `npm run test:model -- [--from N] [--count N]`.
 */
import { Effect } from "effect"
import { parseArgs } from "node:util"
import { faultsOf } from "./model.js"

const { values } = parseArgs({
  options: { from: { type: "string", default: "1" }, count: { type: "string", default: "100000" } }
})
const [from, count] = [Number(values.from), Number(values.count)]
if (!Number.isInteger(from) || !Number.isInteger(count) || count < 1)
  throw new Error("--from and --count are whole numbers")

let failed = 0
for (let done = 1; done <= count; done++) {
  const faults = await Effect.runPromise(faultsOf(from + done - 1))
  if (faults.length > 0) failed++
  for (const fault of faults) console.log(fault)
  if (done % 5000 === 0 || done === count) console.log(`${done} seeds, ${failed} with faults`)
}
process.exitCode = failed > 0 ? 1 : 0
