/**
 * What the server middleware costs: requests a second under `wrk`, with a timeout, a keyed rate limit and a concurrency
 * limit, as a share of the bare server's. Each contender has a process of its own, and they take turns.
 *
 *   npm run bench -- server [--rounds 5] [--seconds 2]
 */
import { HttpRouter, HttpServerResponse } from "@effect/platform"
import { NodeRuntime } from "@effect/platform-node"
import { Effect } from "effect"
import { ConcurrencyLimit, Policy, RateLimit, Timeout } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { execFile, fork } from "node:child_process"
import { once } from "node:events"
import { fileURLToPath } from "node:url"
import { parseArgs, promisify } from "node:util"
import { type App, serve } from "../../examples/loopback.js"

const router = HttpRouter.get(HttpRouter.empty, "/", HttpServerResponse.text("hello"))

const guarded = (options: HttpServerPolicy.Options): Effect.Effect<App> =>
  Effect.map(
    Policy.make(
      [
        Timeout.make("5 seconds"),
        RateLimit.make({ algorithm: "token-bucket", limit: 1_000_000, per: "1 second" }),
        ConcurrencyLimit.make({ limit: 1000 })
      ],
      { name: "bench" }
    ),
    (policy) => router.pipe(HttpServerPolicy.middleware(policy, options))
  )

const key = HttpServerPolicy.clientAddress()

const contenders: Record<string, Effect.Effect<App>> = {
  bare: Effect.succeed(router),
  policy: guarded({ key }),
  "policy, no RateLimit headers": guarded({ key, rateLimitHeaders: false })
}

const { values } = parseArgs({
  options: {
    serve: { type: "string" },
    rounds: { type: "string", default: "5" },
    seconds: { type: "string", default: "2" }
  }
})

const requestsPerSecond = async (url: string): Promise<number> => {
  const { stdout } = await promisify(execFile)("wrk", ["-t1", "-c32", `-d${values.seconds}s`, url])
  if (/Non-2xx|Socket errors/.test(stdout)) throw new Error(`Some requests failed:\n${stdout}`)
  return Number(/Requests\/sec:\s*([\d.]+)/.exec(stdout)![1])
}

const median = (numbers: ReadonlyArray<number>) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1]!

const compare = async () => {
  const names = Object.keys(contenders)
  const children = names.map((name) => fork(fileURLToPath(import.meta.url), ["--serve", name]))
  try {
    const urls = await Promise.all(children.map(async (child) => String((await once(child, "message"))[0])))
    const rounds: Array<Array<number>> = []
    // The first round only warms up.
    for (let round = 0; round <= Number(values.rounds); round++) {
      const rates: Array<number> = []
      for (const url of urls) rates.push(await requestsPerSecond(url))
      if (round > 0) rounds.push(rates)
    }
    for (const [index, name] of names.entries()) {
      const rate = median(rounds.map((rates) => rates[index]!))
      const ratios = rounds.map((rates) => rates[index]! / rates[0]!)
      const spread = `${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)}`
      console.log(
        `${name.padEnd(30)} ${rate.toFixed(0).padStart(6)} requests/s  ${median(ratios).toFixed(2)}x (${spread})`
      )
    }
  } finally {
    for (const child of children) child.kill()
  }
}

if (values.serve === undefined) await compare()
else {
  process.on("disconnect", () => process.exit())
  contenders[values.serve]!.pipe(
    Effect.flatMap(serve),
    Effect.tap((url) => void process.send!(url)),
    Effect.zipRight(Effect.never),
    Effect.scoped,
    NodeRuntime.runMain
  )
}
