/**
 * The child processes of the demonstration. Each is killed when its scope closes.
 */
import { Data, Effect, type Scope } from "effect"
import { type ChildProcess, fork, spawn } from "node:child_process"
import { once } from "node:events"
import { type AddressInfo, createServer } from "node:net"
import type { Task } from "./instance.js"

export class CannotStart extends Data.TaggedError("CannotStart")<{ readonly message: string }> {}

const owned = <Child extends ChildProcess>(start: () => Child) =>
  Effect.acquireRelease(Effect.sync(start), (child) => Effect.sync(() => child.kill("SIGKILL")))

const freePort = Effect.promise(async () => {
  const server = createServer().listen(0, "127.0.0.1")
  await once(server, "listening")
  const { port } = server.address() as AddressInfo
  await once(server.close(), "close")
  return port
})

export const startRedis: Effect.Effect<{ url: string; child: ChildProcess }, CannotStart, Scope.Scope> = Effect.gen(
  function* () {
    const port = yield* freePort
    const child = yield* owned(() => spawn("redis-server", ["--port", `${port}`, "--bind", "127.0.0.1", "--save", ""]))
    yield* Effect.async<void, CannotStart>((resume) => {
      let output = ""
      child.on("error", () =>
        resume(
          new CannotStart({
            message: "This example needs redis-server on the PATH: apt install redis-server, or brew install redis."
          })
        )
      )
      child.on("exit", () => resume(new CannotStart({ message: `redis-server ended:\n${output}` })))
      child.stdout.on("data", (chunk) => (output += chunk).includes("Ready to accept") && resume(Effect.void))
    })
    return { url: `redis://127.0.0.1:${port}`, child }
  }
)

export interface Instance {
  readonly child: ChildProcess
  ask(task: Task): Effect.Effect<ReadonlyArray<string>>
}

export const startInstance = (label: string, url: string): Effect.Effect<Instance, never, Scope.Scope> =>
  Effect.gen(function* () {
    const child = yield* owned(() =>
      fork(new URL("instance.ts", import.meta.url), [label], { env: { ...process.env, REDIS_URL: url } })
    )
    const ask = (task: Task) =>
      Effect.promise(async () => {
        child.send(task)
        const [outcomes] = await once(child, "message")
        return outcomes as ReadonlyArray<string>
      })
    yield* ask("start")
    return { child, ask }
  })
