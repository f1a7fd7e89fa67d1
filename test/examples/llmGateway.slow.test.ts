import { Effect } from "effect"
import { execFile } from "node:child_process"
import { setTimeout as sleep } from "node:timers/promises"
import { promisify } from "node:util"
import { expect, it, onTestFinished } from "vitest"
import { ask, open, read } from "../../examples/llm-gateway/ask.js"
import { makeGateway, tenantQuotas } from "../../examples/llm-gateway/gateway.js"
import { listen, PROMPT_TOKENS, startProvider } from "../../examples/llm-gateway/provider.js"
import { until } from "../promise/support.js"

/** What the gateway makes of the prompt of `ask`, without a provider's count. */
const ESTIMATE = 9

const start = async () => {
  const [first, second] = await Promise.all([startProvider("first"), startProvider("second")])
  const quotas = Effect.runSync(tenantQuotas)
  const { admission, app } = makeGateway([first.url, second.url], Effect.succeed(quotas))
  const { kill, url } = await listen(app)
  onTestFinished(() => [kill, first.kill, second.kill].forEach((stop) => stop()))

  const untilIdle = () =>
    until(async () => (await admission.snapshot()).stages.every(({ state }) => !state.inFlight && !state.queued))
  const take = (key, tokens) => Effect.runSync(quotas.take({ key, cost: 0, costs: { tokens } })).allowed
  /** Whether exactly this many tokens are left: so many fit, and then not one more. It spends them. */
  const hasLeft = (key, tokens) => take(key, tokens) && !take(key, 1)
  return { first, hasLeft, second, take, untilIdle, url }
}

const costOf = (completions) =>
  completions
    .filter(({ words }) => words.length > 0)
    .reduce((sum, { isWhole, words }) => sum + words.length + (isWhole ? PROMPT_TOKENS : ESTIMATE), 0)

it("serves a quiet tenant through a flood and a provider's death, and charges what it served", async () => {
  const { first, hasLeft, untilIdle, url } = await start()
  const [loud, quiet] = [[], []]
  let isFlooding = true
  const flooder = async () => {
    loud.push(await ask(url, "bolt", 40))
    await sleep(100)
    if (isFlooding) await flooder()
  }
  const flood = Promise.all(Array.from({ length: 40 }, flooder))
  /** The loud tenant's completions that ended during each quiet request. */
  const overtakes = []
  const whole = () => loud.filter(({ isWhole }) => isWhole).length
  const askQuietly = async () => {
    for (let count = 0; count < 4; count++) {
      const before = whole()
      quiet.push(await ask(url, "acme", 20))
      overtakes.push(whole() - before)
    }
  }

  await until(() => loud.some(({ status }) => status === 429))
  await askQuietly()
  // A third tenant's request is in mid-stream at the kill, whatever the flood's are doing.
  const opening = open(url, "hobby", 190)
  await opening
  first.kill()
  const victim = await read(opening)
  await askQuietly()
  isFlooding = false
  await flood

  expect(quiet.map(({ isWhole, words }) => [isWhole, words.length, words[0]])).toEqual([
    ...Array.from({ length: 4 }, () => [true, 15, "first-0"]),
    ...Array.from({ length: 4 }, () => [true, 15, "second-0"])
  ])
  // First come, first served, it would wait for the 8 that run and the 16 that are queued.
  expect(Math.max(...overtakes)).toBeLessThanOrEqual(16)

  expect([victim.status, victim.isWhole, victim.words[0]]).toEqual([200, false, "first-0"])
  expect(new Set(loud.map(({ status }) => status))).toEqual(new Set([200, 429]))
  for (const { words } of [...loud, ...quiet, victim]) {
    expect(words).toEqual(words.map((_, index) => `${words[0].split("-")[0]}-${index}`))
  }

  await untilIdle()
  expect(hasLeft("acme", 100_000 - costOf(quiet))).toBe(true)
  expect(hasLeft("bolt", 100_000 - costOf(loud))).toBe(true)
  expect(hasLeft("hobby", 200 - costOf([victim]))).toBe(true)
})

it("holds a free plan to its tokens, and turns away an unknown key, a bad prompt and a bad model", async () => {
  const { second, hasLeft, url } = await start()
  const statuses = []
  for (const request of [
    ["hobby", 120],
    ["hobby", 120],
    ["hobby", 80],
    ["nobody", 1],
    ["hobby", -1],
    ["hobby", 1, "other"]
  ]) {
    statuses.push((await read(open(url, ...request))).status)
  }
  expect(statuses).toEqual([200, 429, 200, 401, 400, 400])
  expect([hasLeft("hobby", 200 - 90 - 60 - 2 * PROMPT_TOKENS), second.counts.requests]).toEqual([true, 0])
})

it("stops the provider and refunds the rest when a tenant leaves, and all when no provider answers", async () => {
  const { first, hasLeft, second, take, untilIdle, url } = await start()
  for await (const _ of await open(url, "acme", 4000)) break
  await until(() => first.counts.streaming === 0)
  await untilIdle()
  expect([take("acme", 100_000 - ESTIMATE), take("acme", 99_000)]).toEqual([false, true])

  first.kill()
  second.kill()
  expect((await ask(url, "bolt", 500)).status).toBe(502)
  expect(hasLeft("bolt", 100_000)).toBe(true)
})

it("runs as a program", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["--import", "tsx", "examples/llm-gateway/main.ts"])
  expect(stdout).toContain("A free plan runs out of tokens: 5 x whole from first, 3 x 429")
  expect(stdout).toContain("Another, meanwhile: 3 x whole from first")
  expect(stdout).toMatch(/The first provider dies: .*whole from second/)
})
