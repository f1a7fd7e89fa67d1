/**
 * A seeded search for worlds in which `Auto` is worse than a bare timeout, on simulated time. With `--sockets`, the
 * worlds of those seeds are played over HTTP on loopback instead.
 *
 *   npm run bench -- worlds --from 1 --count 200
 *   npm run bench -- worlds --two-changes
 *   npm run bench -- worlds --quotas
 *   npm run bench -- worlds --shapes
 *   npm run bench -- worlds --sockets 17,204
 */
import * as Effect from "effect/Effect"
import { once } from "node:events"
import { Agent, createServer, get } from "node:http"
import type { AddressInfo } from "node:net"
import { json } from "node:stream/consumers"
import { parseArgs } from "node:util"
import type { Backend, Reply } from "../support/auto/backend.js"
import { compare, contenders, DEADLINE_MILLIS, errorOf, HARM, play, simulate } from "../support/auto/play.js"
import type { Contender } from "../support/auto/trial.js"
import { quotaWorld, randomWorld, shapedWorld, twoChangeWorld } from "../support/auto/worlds.js"

const { values } = parseArgs({
  options: {
    count: { type: "string", default: "1100" },
    // The rules were tuned on lower seeds, which would flatter them.
    from: { type: "string", default: "10001" },
    quotas: { type: "boolean" },
    shapes: { type: "boolean" },
    sockets: { type: "string" },
    "two-changes": { type: "boolean" }
  }
})
const families = { quotas: quotaWorld, shapes: shapedWorld, "two-changes": twoChangeWorld }
const worldOf = Object.entries(families).find(([name]) => name in values)?.[1] ?? randomWorld

const search = async (count: number) => {
  const results = []
  for (let seed = Number(values.from); results.length < count; seed++) {
    const world = worldOf(seed)
    const result = { ...(await compare(seed, world)), retry: (await simulate(world, contenders.retry, seed)).success }
    // In a quiet world with a bad route, no call may count.
    if (!Number.isNaN(result.auto + result.bare + result.retry)) results.push(result)
  }
  const share = (holds: ReadonlyArray<unknown>) => `${((100 * holds.length) / count).toFixed(1)}%`
  for (const other of ["bare", "retry"] as const) {
    const leads = results.map((result) => result.auto - result[other])
    const [behind, ahead] = [leads.filter((lead) => lead < -HARM), leads.filter((lead) => lead > HARM)]
    const mean = leads.reduce((sum, lead) => sum + lead) / count
    console.log(`against ${other}: behind in ${share(behind)}, ahead in ${share(ahead)}, mean lead ${mean.toFixed(1)}`)
  }
  for (const { auto, bare, seed } of results.sort((a, b) => a.auto - a.bare - (b.auto - b.bare)).slice(0, 10)) {
    console.log(`seed ${seed}: Auto ${auto.toFixed(1)}%, bare ${bare.toFixed(1)}%`, JSON.stringify(worldOf(seed)))
  }
}

const overSockets = async (seed: number, contender: Contender): Promise<string> => {
  let served: Backend
  const server = createServer((request, response) =>
    served.request(request.url === "/bad", (reply) => response.writeHead(reply ? 503 : 200).end(JSON.stringify(reply)))
  ).listen({ port: 0, host: "127.0.0.1", backlog: 4096 })
  await once(server, "listening")
  const target = {
    host: "127.0.0.1",
    port: (server.address() as AddressInfo).port,
    agent: new Agent({ keepAlive: true })
  }
  const { success } = await Effect.runPromise(
    play(worldOf(seed), contender, seed, DEADLINE_MILLIS, (backend, isBadRoute) =>
      Effect.async<void, unknown>((resume, signal) => {
        served = backend
        get({ ...target, path: isBadRoute ? "/bad" : "/", signal }, (response) => {
          if (response.statusCode === 200) return resume(Effect.sync(() => void response.resume()))
          const reply = Effect.tryPromise(() => json(response) as Promise<NonNullable<Reply>>)
          resume(Effect.flatMap(reply, (read) => Effect.fail(errorOf(read))))
        }).on("error", (error) => resume(Effect.fail(error)))
      })
    )
  )
  server.close().closeAllConnections()
  return `${success.toFixed(1)}%`
}

if (values.sockets === undefined) await search(Number(values.count))
for (const seed of values.sockets?.split(",").map(Number) ?? []) {
  const [auto, bare] = await Promise.all([overSockets(seed, contenders.auto), overSockets(seed, contenders.bare)])
  const simulated = await compare(seed, worldOf(seed))
  console.log(
    `seed ${seed}: Auto ${auto} (simulated ${simulated.auto.toFixed(1)}%), bare ${bare} (${simulated.bare.toFixed(1)}%)`
  )
}
// A backend that is still working through its queue has timers left.
process.exit()
