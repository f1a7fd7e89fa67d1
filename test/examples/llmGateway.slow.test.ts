import { expect, it } from "@effect/vitest"
import { Effect, Fiber, Layer, Logger } from "effect"
import { Store } from "effect-resilience"
import { execFile } from "node:child_process"
import { promisify } from "node:util"
import { ask, type Completion } from "../../examples/llm-gateway/ask.js"
import { makeGateway } from "../../examples/llm-gateway/gateway.js"
import { Admission, Quotas } from "../../examples/llm-gateway/policies.js"
import { startProvider } from "../../examples/llm-gateway/provider.js"
import { connect, serve } from "../../examples/loopback.js"
import { until } from "../http/server/harness.js"

const Policies = Admission.Default.pipe(
  Layer.provideMerge(Quotas.Default),
  Layer.provide(Store.layerMemory),
  Layer.merge(Logger.remove(Logger.defaultLogger))
)

const start = Effect.gen(function* () {
  const [first, second] = yield* Effect.all([startProvider("first"), startProvider("second")])
  const { app, balancer } = yield* makeGateway([first.url, second.url], yield* connect)
  const [admission, quotas] = yield* Effect.all([Admission, Quotas])
  const loads = Effect.zipWith(admission.snapshot, balancer.snapshot, ({ stages }, endpoints) => [
    ...stages.flatMap(({ state }) => [state.inFlight ?? 0, state.queued ?? 0]),
    ...endpoints.map(({ inFlight }) => inFlight)
  ])
  /** Whether exactly this many tokens are left: so many fit, and then not one more. It spends them. */
  const hasLeft = (key: string, tokens: number) =>
    Effect.forEach([tokens, 1], (amount) => quotas.take({ key, cost: 0, costs: { tokens: amount } })).pipe(
      Effect.map(([all, more]) => all!.allowed && !more!.allowed)
    )
  const untilIdle = until(Effect.map(loads, (all) => all.every((load) => load === 0)))
  return { first, hasLeft, second, untilIdle, url: yield* serve(app) }
})

const served = (completions: ReadonlyArray<Completion>) => completions.flatMap(({ tokens }) => tokens).length

it.scopedLive("serves a quiet tenant through a flood and a provider's death, and charges what it served", () =>
  Effect.gen(function* () {
    const { first, hasLeft, untilIdle, url } = yield* start
    const [loud, quiet]: [Array<Completion>, Array<Completion>] = [[], []]
    const askQuietly = Effect.map(ask(url, "acme", 20), (completion) => quiet.push(completion))
    let isFlooding = true
    const flood = yield* Effect.map(ask(url, "bolt", 40), (completion) => loud.push(completion)).pipe(
      Effect.zipRight(Effect.sleep(100)),
      Effect.repeat({ while: () => isFlooding }),
      Effect.replicateEffect(40, { concurrency: "unbounded" }),
      Effect.fork
    )
    /** The loud tenant's completions that ended during each quiet request. */
    const overtakes: Array<number> = []
    const whole = () => loud.filter(({ isWhole }) => isWhole).length
    const askAndCount = Effect.suspend(() => {
      const before = whole()
      return Effect.map(askQuietly, () => overtakes.push(whole() - before))
    })

    yield* until(() => loud.some(({ status }) => status === 429))
    yield* Effect.replicateEffect(askAndCount, 4)
    // A third tenant's request is in mid-stream at the kill, whatever the flood's are doing.
    const victim = yield* Effect.promise(() =>
      fetch(`${url}/complete`, {
        method: "POST",
        headers: { authorization: "Bearer key-hobby" },
        body: JSON.stringify({ text: "", maxTokens: 200 })
      })
    )
    yield* first.kill
    const victimsEvents = yield* Effect.promise(() => victim.text())
    yield* Effect.replicateEffect(askAndCount, 4)
    isFlooding = false
    yield* Fiber.join(flood)

    expect(quiet.map(({ isWhole, tokens }) => [isWhole, tokens.length, tokens[0]])).toEqual([
      ...Array.from({ length: 4 }, () => [true, 15, "first 0"]),
      ...Array.from({ length: 4 }, () => [true, 15, "second 0"])
    ])
    // First come, first served, it would wait for the 8 that run and the 16 that are queued.
    expect(Math.max(...overtakes)).toBeLessThanOrEqual(16)

    expect(victimsEvents).toMatch(/^data: first 0\n[^]*event: error\ndata:\n\n$/)
    expect(new Set(loud.map(({ status }) => status))).toEqual(new Set([200, 429]))
    for (const { tokens } of [...loud, ...quiet]) {
      expect(tokens).toEqual(tokens.map((_, index) => `${tokens[0]!.split(" ")[0]} ${index}`))
    }

    yield* untilIdle
    expect(yield* hasLeft("acme", 100_000 - served(quiet))).toBe(true)
    expect(yield* hasLeft("bolt", 100_000 - served(loud))).toBe(true)
    expect(yield* hasLeft("hobby", 200 - victimsEvents.match(/^data: /gm)!.length)).toBe(true)
  }).pipe(Effect.provide(Policies))
)

it.scopedLive("holds a free plan to its tokens, and turns away an unknown key and a bad prompt", () =>
  Effect.gen(function* () {
    const { hasLeft, url } = yield* start
    const statuses = yield* Effect.forEach(
      [
        ["hobby", 120],
        ["hobby", 120],
        ["hobby", 100],
        ["nobody", 1],
        ["hobby", -1]
      ] as const,
      ([tenant, maxTokens]) => Effect.map(ask(url, tenant, maxTokens), ({ status }) => status)
    )
    expect(statuses).toEqual([200, 429, 200, 401, 400])
    expect(yield* hasLeft("hobby", 200 - 90 - 75)).toBe(true)
  }).pipe(Effect.provide(Policies))
)

it.scopedLive("stops the provider and refunds the rest when a tenant leaves, and all when no provider answers", () =>
  Effect.gen(function* () {
    const { first, hasLeft, second, untilIdle, url } = yield* start
    const request = { method: "POST", headers: { authorization: "Bearer key-acme" } }
    const body = JSON.stringify({ text: "", maxTokens: 4000 })
    yield* Effect.promise(async () => (await fetch(`${url}/complete`, { ...request, body })).body!.cancel())
    yield* until(() => first.counts.streaming === 0)
    yield* untilIdle
    const quotas = yield* Quotas
    yield* until(Effect.map(quotas.take({ key: "acme", cost: 0, costs: { tokens: 99_000 } }), ({ allowed }) => allowed))

    yield* Effect.zip(first.kill, second.kill)
    expect((yield* ask(url, "bolt", 500)).status).toBe(502)
    expect(yield* hasLeft("bolt", 100_000)).toBe(true)
  }).pipe(Effect.provide(Policies))
)

it("runs as a program", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["--import", "tsx", "examples/llm-gateway/main.ts"])
  expect(stdout).toContain("A free plan runs out of tokens: 2 x 429, 6 x whole from first")
  expect(stdout).toContain("Another, meanwhile: 3 x whole from first")
  expect(stdout).toMatch(/The first provider dies: .*whole from second/)
})
