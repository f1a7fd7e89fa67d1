/**
 * How fast and how right the simulator is. Name some of the parts to run only those.
 *
 *   npm run bench -- simulator [--speed] [--memory] [--queue] [--incident]
 */
import * as Effect from "effect/Effect"
import * as Logger from "effect/Logger"
import * as LogLevel from "effect/LogLevel"
import { ConcurrencyLimit, Standard } from "effect-resilience"
import { Scenario } from "effect-resilience/testing"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import { figuresOf } from "../../examples/incident/figures.js"
import { parameters } from "../../examples/incident/parameters.js"
import { naive, policies } from "../../examples/incident/protection.js"
import { run } from "../../examples/incident/run.js"
import { erlangWaitMillis, queueScenario } from "../support/erlang.js"

const client = Standard.make({
  timeout: "2 seconds",
  retry: { times: 2 },
  breaker: {},
  concurrency: { limit: 64, queue: 100 },
  attemptTimeout: "500 millis"
})
const hops: Record<string, Scenario.Variant> = {
  "no policy": {},
  "five stages in the client": { services: { api: client } },
  "and a limit in the server": {
    services: { api: client },
    servers: { api: ConcurrencyLimit.make({ limit: 32, queue: 100 }) }
  }
}
const protectedHop = hops["five stages in the client"]!

const oneHop = (variant: Scenario.Variant, requests: number): Scenario.Scenario => ({
  duration: requests,
  services: { api: { workers: 32, latency: { distribution: "exponential", mean: "20 millis" } } },
  load: [{ service: "api", rate: 1000, arrivals: "even" }],
  variants: { variant }
})

const timed = async (scenario: Scenario.Scenario) => {
  const [startedAt, before] = [performance.now(), process.cpuUsage()]
  await Effect.runPromise(Scenario.run(scenario))
  const { system, user } = process.cpuUsage(before)
  return { wall: (performance.now() - startedAt) / 1000, cpu: (system + user) / 1e6 }
}

const speed = async () => {
  const incident = await timed(await Effect.runPromise(Scenario.builtIn("incident")))
  console.log(`incident, cold: ${incident.wall.toFixed(2)} s, ${incident.cpu.toFixed(2)} s of CPU`)
  for (const [name, variant] of Object.entries(hops)) {
    await timed(oneHop(variant, 5000))
    const { cpu, wall } = await timed(oneHop(variant, 20_000))
    console.log(
      `${name}: ${Math.round(20_000 / wall)} requests a wall second, ${Math.round(20_000 / cpu)} a CPU second`
    )
  }
  const [few, many] = [await timed(oneHop(protectedHop, 10_000)), await timed(oneHop(protectedHop, 100_000))]
  console.log(
    `10 times the requests: ${(many.wall / few.wall).toFixed(1)} times as long, ${(many.cpu / few.cpu).toFixed(1)} times the CPU`
  )
}

const memory = async () => {
  setFlagsFromString("--expose-gc")
  const collect = runInNewContext("gc") as () => void
  const marks = [0.1, 0.5, 0.99]
  const onProgress: Scenario.Options["onProgress"] = ({ done }) => {
    if (marks[0] === undefined || done < marks[0]) return
    collect()
    console.log(
      `live heap after ${marks.shift()! * 100_000} requests: ${(process.memoryUsage().heapUsed / 1e6).toFixed(1)} MB`
    )
  }
  await Effect.runPromise(Scenario.run(oneHop(protectedHop, 100_000), { onProgress }))
}

const compare = (label: string, simulated: number, truth: number) => {
  const error = (100 * (simulated / truth - 1)).toFixed(1)
  console.log(`${label}: simulated ${simulated.toFixed(2)}, against ${truth.toFixed(2)} (${error}%)`)
}

const queue = async () => {
  for (const [workers, utilisation] of [
    [1, 0.5],
    [4, 0.7],
    [8, 0.8]
  ] as const) {
    const { variants } = await Effect.runPromise(Scenario.run(queueScenario({ workers, utilisation }, 400_000)))
    const label = `M/M/${workers} at ${100 * utilisation}%, mean wait in ms`
    compare(label, variants[0]!.services[0]!.meanWaitMillis!, erlangWaitMillis({ workers, utilisation }))
  }
}

const SEEDS = [1, 2, 3, 4, 5]

/** Against real servers on loopback. The policies draw random waits, so the simulation is a mean over seeds. */
const incident = async () => {
  const scenario = await Effect.runPromise(Scenario.builtIn("incident"))
  const reports = await Effect.runPromise(Effect.forEach(SEEDS, (seed) => Scenario.run(scenario, { seed })))
  for (const protection of [naive, policies]) {
    const recording = await Effect.runPromise(Logger.withMinimumLogLevel(run(parameters, protection), LogLevel.Error))
    const real = figuresOf(recording, parameters)
    const both = (label: string, f: (variant: Scenario.VariantReport) => number, truth: number) => {
      const values = reports.map(({ variants }) => f(variants.find(({ name }) => name === protection.name)!))
      compare(`${protection.name}, ${label}`, values.reduce((sum, value) => sum + value) / values.length, truth)
    }
    both("goodput", ({ goodput }) => goodput, (1000 * real.succeeded) / parameters.durationMillis)
    both("bank calls a request", ({ services }) => services[2]!.multiplication!, recording.bankCalls.length / real.sent)
    both("the same in the fault", ({ services }) => services[2]!.faultMultiplication!, real.bankCallsPerRequest)
  }
}

const asked = process.argv.slice(2)
for (const [name, part] of Object.entries({ speed, memory, queue, incident })) {
  if (asked.length === 0 || asked.includes(`--${name}`)) await part()
}
