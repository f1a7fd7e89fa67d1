import { expect, it } from "@effect/vitest"
import { execFile } from "node:child_process"
import { promisify } from "node:util"
import { hasRedis } from "../support/redis.js"

const run = (env?) => promisify(execFile)(process.execPath, ["--import", "tsx", "examples/fleet/main.ts"], { env })

it.skipIf(!hasRedis)("shows shared limits and an outage, and ends by itself", async () => {
  const { stdout } = await run()
  for (const line of [
    "Ada searches 20 times on each instance: 30 x RateLimited, 30 x ok",
    "30 x first attempt, 12 x retry",
    "b and c call it: 2 x BreakerOpen",
    "the shared store is unavailable",
    "Bob searches 20 times on each instance: 30 x RateLimited, 30 x ok",
    "Ada searches again: 60 x RateLimited",
    "b starts 6: 6 x Overloaded",
    "b and c start 6 each: 6 x Overloaded, 6 x running"
  ]) {
    expect(stdout).toContain(line)
  }
})

it("says what to install when redis-server is missing", async () => {
  await expect(run({ PATH: "" })).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringContaining("needs redis-server")
  })
})
