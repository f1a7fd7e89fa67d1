/** Real Redis servers for tests and benchmarks, each on a free loopback port. */
import { Effect, type Scope } from "effect"
import { type ChildProcess, execFile, spawn, spawnSync } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { type AddressInfo, createServer } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { promisify } from "node:util"

/** For `describe.skipIf(!hasRedis)`. In CI a missing server is a failure instead. */
export const hasRedis: boolean = spawnSync("redis-server", ["--version"]).status === 0

if (!hasRedis) {
  if (process.env.CI) throw new Error("redis-server is not installed, and CI must run the Redis tests")
  process.stderr.write("\nNOTICE: redis-server is not installed, so the Redis tests are SKIPPED.\n\n")
}

const freePort = async (): Promise<number> => {
  const server = createServer().listen(0, "127.0.0.1")
  await once(server, "listening")
  const { port } = server.address() as AddressInfo
  await once(server.close(), "close")
  return port
}

/** Polls for up to a minute. */
export const eventually = async (what: string, holds: () => boolean | Promise<boolean>): Promise<void> => {
  for (const giveUpAt = Date.now() + 60_000; !(await holds()); await sleep(20)) {
    if (Date.now() > giveUpAt) throw new Error(`Gave up waiting until ${what}`)
  }
}

export const until = (what: string, holds: Effect.Effect<boolean>): Effect.Effect<void> =>
  Effect.promise(() => eventually(what, () => Effect.runPromise(holds)))

const running = new Set<ChildProcess>()
process.on("exit", () => running.forEach((child) => child.kill("SIGKILL")))

export class RedisServer {
  readonly #directory = mkdtempSync(join(tmpdir(), "redis-"))
  #child: ChildProcess | undefined

  constructor(
    readonly port: number,
    readonly options: ReadonlyArray<string>
  ) {}

  get url(): string {
    return `redis://127.0.0.1:${this.port}`
  }

  /** Starts it empty, on the same port each time. */
  async start(configuration = `save ""\n`): Promise<void> {
    const file = join(this.#directory, "redis.conf")
    writeFileSync(file, configuration)
    const args = [file, "--port", `${this.port}`, "--bind", "127.0.0.1", "--dir", this.#directory]
    const child = (this.#child = spawn("redis-server", [...args, ...this.options], { stdio: "pipe" }))
    running.add(child)
    await new Promise<void>((resolve, reject) => {
      let output = ""
      child.stdout.on("data", (chunk) => /Ready to accept|\+monitor/.test((output += chunk)) && resolve())
      child.once("exit", () => {
        running.delete(child)
        reject(new Error(`redis-server ended:\n${output}`))
      })
    })
  }

  /** Runs one command with `redis-cli`, and returns what it prints. */
  async cli(...command: Array<string | number>): Promise<string> {
    const { stdout } = await promisify(execFile)("redis-cli", ["-p", `${this.port}`, ...command.map(String)])
    return stdout.trim()
  }

  /** How many scripts it has been asked to run. */
  async scriptCalls(): Promise<number> {
    const counts = (await this.cli("INFO", "commandstats")).matchAll(/cmdstat_eval(?:sha)?:calls=(\d+)/g)
    return [...counts].reduce((sum, [, calls]) => sum + Number(calls), 0)
  }

  /** It keeps its sockets open and answers nothing. */
  freeze(): void {
    this.#child?.kill("SIGSTOP")
  }

  thaw(): void {
    this.#child?.kill("SIGCONT")
  }

  async kill(): Promise<void> {
    const child = this.#child
    if (child !== undefined && running.has(child) && child.kill("SIGKILL")) await once(child, "exit")
  }

  /** Kills it and removes its files. */
  async stop(): Promise<void> {
    await this.kill()
    rmSync(this.#directory, { recursive: true, force: true })
  }
}

/** `options` are arguments for `redis-server`. Another process can take a free port first, so it tries three. */
export const startRedis = async (...options: Array<string>): Promise<RedisServer> => {
  for (let attempt = 1; ; attempt++) {
    const bus = options.includes("--cluster-enabled") ? ["--cluster-port", `${await freePort()}`] : []
    const server = new RedisServer(await freePort(), [...options, ...bus])
    try {
      await server.start()
      return server
    } catch (error) {
      await server.stop()
      if (attempt === 3) throw error
    }
  }
}

/** Three masters that share all slots. */
export const startCluster = async (...options: Array<string>): Promise<Array<RedisServer>> => {
  const nodes = await Promise.all([0, 1, 2].map(() => startRedis("--cluster-enabled", "yes", ...options)))
  const addresses = nodes.map(({ port }) => `127.0.0.1:${port}`)
  await nodes[0]!.cli("--cluster", "create", ...addresses, "--cluster-yes")
  for (const node of nodes) {
    await eventually("the cluster is up", async () => (await node.cli("CLUSTER", "INFO")).includes("cluster_state:ok"))
  }
  return nodes
}

/** A server that lasts as long as the scope. */
export const scopedRedis = (...options: Array<string>): Effect.Effect<RedisServer, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.promise(() => startRedis(...options)),
    (redis) => Effect.promise(() => redis.stop())
  )

/** A sentinel that watches a master under the name `main`. */
export const startSentinel = async (master: RedisServer): Promise<RedisServer> => {
  const sentinel = new RedisServer(await freePort(), ["--sentinel"])
  await sentinel.start(`sentinel monitor main 127.0.0.1 ${master.port} 1\n`)
  return sentinel
}
