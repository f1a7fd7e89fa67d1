/**
 * What the server middlewares cost a route that answers `hello`. `helloServers.ts` describes the guards.
 *
 * A share is the bare server's CPU time for a request over the contender's, which is their ratio of throughput on a full
 * core. Requests a second would also count the client, and whatever else the machine does. `--guards bare` shows the
 * noise that is left.
 *
 *   npm run bench -- server [--servers effect,effect4,express,fastify,hono] [--guards empty,floor,policy] [--rounds 3]
 */
import { type ChildProcess, fork } from "node:child_process"
import { once } from "node:events"
import { connect } from "node:net"
import { fileURLToPath } from "node:url"
import { parseArgs } from "node:util"
import { type Guard, servers } from "./helloServers.js"
import { placeBuildForFour } from "./majors.js"

const { values } = parseArgs({
  options: {
    serve: { type: "string" },
    servers: { type: "string", default: Object.keys(servers).join() },
    guards: { type: "string", default: "floor,policy" },
    rounds: { type: "string", default: "3" }
  }
})

const CONNECTIONS = 32
const REQUEST = Buffer.from("GET / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
/** A machine's speed can change by half within a tenth of a second, so a turn takes about a hundredth. */
const TURN_REQUESTS = 256
/** V8 takes about this many to optimise all that a request runs. */
const WARM_UP_TURNS = 80
const TURNS = 60

const reply = async <A>(child: ChildProcess): Promise<A> => (await once(child, "message"))[0]

/** Gives the function that sends one turn's requests. Each response is small enough to come in one read. */
const clientOf = (url: string) => {
  const sockets = Array.from({ length: CONNECTIONS }, () => connect(Number(new URL(url).port), "127.0.0.1"))
  let unanswered = 0
  let onEnd = () => {}
  for (const socket of sockets) {
    socket.setEncoding("latin1").on("data", (text: string) => {
      if (!text.startsWith("HTTP/1.1 200") || !text.endsWith("hello")) throw new Error(`A request failed:\n${text}`)
      if (--unanswered >= CONNECTIONS) socket.write(REQUEST)
      else if (unanswered === 0) onEnd()
    })
  }
  return () =>
    new Promise<void>((resolve) => {
      unanswered = TURN_REQUESTS
      onEnd = resolve
      for (const socket of sockets) socket.write(REQUEST)
    })
}

const cpuMicros = (child: ChildProcess): Promise<number> => {
  child.send("cpu")
  return reply(child)
}

/** The microseconds for a request behind each guard. V8 optimises no two processes alike, so each round has new ones. */
const round = async (server: string, guards: ReadonlyArray<string>): Promise<Array<number>> => {
  // V8 would take a server that waits for its turns to be idle, and compact its heap in the middle of a round.
  const execArgv = [...process.execArgv, "--no-memory-reducer"]
  const children = guards.map((guard) =>
    fork(fileURLToPath(import.meta.url), ["--serve", `${server},${guard}`], { execArgv })
  )
  try {
    const clients = (await Promise.all(children.map(reply<string>))).map(clientOf)
    const takeTurns = async (count: number) => {
      for (let turn = 0; turn < count; turn++) for (const send of clients) await send()
      return Promise.all(children.map(cpuMicros))
    }
    const before = await takeTurns(WARM_UP_TURNS)
    const after = await takeTurns(TURNS)
    return after.map((micros, index) => (micros - before[index]!) / (TURNS * TURN_REQUESTS))
  } finally {
    for (const child of children) child.kill()
  }
}

const median = (numbers: ReadonlyArray<number>) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1]!

const compare = async (server: string) => {
  if (server === "effect4") placeBuildForFour()
  const guards = ["bare", ...values.guards.split(",")]
  const rounds: Array<Array<number>> = []
  while (rounds.length < Number(values.rounds)) rounds.push(await round(server, guards))
  const floor = guards.indexOf("floor")
  for (const [index, guard] of guards.entries()) {
    const sharesOf = (other: number) => rounds.map((micros) => micros[other]! / micros[index]!)
    const shares = sharesOf(0)
    const micros = median(rounds.map((each) => each[index]!))
    console.log(
      `${`${server}, ${guard}`.padEnd(18)} ${micros.toFixed(0).padStart(4)} µs of CPU  ${median(shares).toFixed(2)}x ` +
        `(${Math.min(...shares).toFixed(2)} to ${Math.max(...shares).toFixed(2)})` +
        (guard === "policy" && floor >= 0 ? `  ${median(sharesOf(floor)).toFixed(2)}x of the floor` : "")
    )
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
  const url = await servers[server](guard)
  // Otherwise the garbage of the start brings on a full collection in the middle of some rounds.
  globalThis.gc!()
  process.send!(url)
}
