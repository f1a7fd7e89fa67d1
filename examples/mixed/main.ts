/**
 * npx tsx examples/mixed/main.ts
 */
import { Effect } from "effect"
import { run } from "./services.js"

const { load, millisLeft } = await Effect.runPromise(Effect.scoped(run))
for (const [service, millis] of Object.entries(millisLeft)) console.log(`${service} had ${Math.round(millis)} ms left`)
console.log(`While stock was down, it got ${load.toFixed(2)} requests for each one to the storefront.`)
