import { expect, it, onTestFinished, vi } from "@effect/vitest"
import { fork } from "node:child_process"
import { once } from "node:events"
import { bundle } from "../support/bundle.js"
import { hasRedis, startRedis } from "../support/redis.js"

const LIMIT = 40_000

it.skipIf(!hasRedis)(
  "ten processes that lease admit 95% of a limit and never more, though one is killed",
  async () => {
    const server = await startRedis()
    const script = bundle("test/redis/leaseHolder.ts")
    const fleet = Array.from({ length: 10 }, () => fork(script, [server.url, `${LIMIT}`]))
    onTestFinished(async () => {
      for (const child of fleet) child.kill("SIGKILL")
      await server.stop()
    })
    await Promise.all(fleet.map((child) => once(child, "message")))
    let admitted = 0
    const call = async (child, count) => {
      child.send(count)
      const [passed] = await once(child, "message")
      admitted += passed
    }
    const [victim, ...others] = fleet
    const killed = call(victim, 3000).then(() => victim.kill("SIGKILL"))
    await Promise.all([killed, ...others.map((child, index) => call(child, 50 * 2 ** (index % 8)))])
    await Promise.all(others.map((child, index) => call(child, 20_000 >> index)))
    // An instance that has gone quiet holds its tokens until its lease ends, so the demand has to outlast that.
    await vi.waitFor(
      async () => {
        await call(others[0], 2000)
        expect(admitted).toBeGreaterThanOrEqual(0.95 * LIMIT)
      },
      { timeout: 30_000 }
    )
    await Promise.all(others.map((child) => call(child, 0.05 * LIMIT)))
    expect(admitted).toBeLessThanOrEqual(LIMIT)
    // The log has an entry for each charge.
    expect(Number(await server.cli("HLEN", "resilience:v1:rate:fleet"))).toBeLessThan(LIMIT / 2)
  },
  240_000
)
