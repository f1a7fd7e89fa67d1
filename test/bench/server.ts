/**
 * What the server middlewares cost: requests a second under `wrk` for a route that answers `hello`, as a share of the
 * bare server's. Each contender has a process of its own, and they take turns. The share by the server's CPU time for a
 * request is steadier on a busy machine. `helloServers.ts` describes the guards.
 *
 *   npm run bench -- server [--servers effect,effect4,express,fastify,hono] [--guards empty,floor,policy] [--rounds 7]
 */
import { type ChildProcess, execFile, fork } from "node:child_process"
import { once } from "node:events"
import { fileURLToPath } from "node:url"
import { parseArgs, promisify } from "node:util"
import { type Guard, servers } from "./helloServers.js"
import { placeBuildForFour } from "./majors.js"

const { values } = parseArgs({
  options: {
    serve: { type: "string" },
    servers: { type: "string", default: Object.keys(servers).join() },
    guards: { type: "string", default: "floor,policy" },
    rounds: { type: "string", default: "7" }
  }
})

/** V8 takes about this many to optimise all that a request runs. */
const WARM_UP_REQUESTS = 15_000
/** Short turns keep a change in the machine's speed from favouring one contender. */
const TURN_MILLIS = 300

const reply = async <A>(child: ChildProcess): Promise<A> => (await once(child, "message"))[0]

const cpuMicros = (child: ChildProcess): Promise<number> => {
  child.send("cpu")
  return reply(child)
}

const load = async (child: ChildProcess, url: string) => {
  const before = await cpuMicros(child)
  const wrk = promisify(execFile)("wrk", ["-t1", "-c32", "-d10s", url])
  // Its own durations are whole seconds. When interrupted, it reports what it has measured.
  setTimeout(() => wrk.child.kill("SIGINT"), TURN_MILLIS)
  const { stdout } = await wrk
  if (/Non-2xx|Socket errors/.test(stdout)) throw new Error(`Some requests failed:\n${stdout}`)
  const count = Number(/(\d+) requests in/.exec(stdout)![1])
  const micros = ((await cpuMicros(child)) - before) / count
  return { count, rate: Number(/Requests\/sec:\s*([\d.]+)/.exec(stdout)![1]), micros }
}

const warmUp = async (child: ChildProcess, url: string) => {
  for (let sent = 0; sent < WARM_UP_REQUESTS;) sent += (await load(child, url)).count
}

const median = (numbers: ReadonlyArray<number>) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1]!

const compare = async (server: string) => {
  if (server === "effect4") placeBuildForFour()
  const guards = ["bare", ...values.guards.split(",")]
  const children = guards.map((guard) => fork(fileURLToPath(import.meta.url), ["--serve", `${server},${guard}`]))
  try {
    const urls = await Promise.all(children.map(reply<string>))
    const rounds: Array<Array<{ readonly rate: number; readonly micros: number }>> = []
    await Promise.all(children.map((child, index) => warmUp(child, urls[index]!)))
    for (let round = 0; round < Number(values.rounds); round++) {
      const results = []
      for (const [index, child] of children.entries()) results.push(await load(child, urls[index]!))
      rounds.push(results)
    }
    const floor = guards.indexOf("floor")
    for (const [index, guard] of guards.entries()) {
      const rate = median(rounds.map((results) => results[index]!.rate))
      const micros = median(rounds.map((results) => results[index]!.micros))
      const shares = rounds.map((results) => results[index]!.rate / results[0]!.rate)
      const spread = `${Math.min(...shares).toFixed(2)} to ${Math.max(...shares).toFixed(2)}`
      const byCpu = median(rounds.map((results) => results[0]!.micros / results[index]!.micros))
      const ofFloor = () => median(rounds.map((results) => results[index]!.rate / results[floor]!.rate)).toFixed(2)
      console.log(
        `${`${server}, ${guard}`.padEnd(18)} ${rate.toFixed(0).padStart(6)} requests/s  ` +
          `${median(shares).toFixed(2)}x (${spread})  ${micros.toFixed(0).padStart(4)} µs of CPU  ${byCpu.toFixed(2)}x` +
          (guard === "policy" && floor >= 0 ? `  ${ofFloor()}x of the floor's requests` : "")
      )
    }
  } finally {
    for (const child of children) child.kill()
  }
}

if (values.serve === undefined) for (const server of values.servers.split(",")) await compare(server)
else {
  const [server, guard] = values.serve.split(",") as [keyof typeof servers, Guard]
  process.on("disconnect", () => process.exit())
  process.on("message", () => {
    const { system, user } = process.cpuUsage()
    process.send!(user + system)
  })
  process.send!(await servers[server](guard))
}
