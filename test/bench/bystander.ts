/**
 * What a promise policy costs the Effects in its process that never use it. Processes with and without one run the
 * same loops in turn. The figure is the CPU time of each one's best round.
 */
import { AsyncLocalStorage } from "node:async_hooks"
import { type ChildProcess, fork } from "node:child_process"
import { once } from "node:events"
import { placeBuildForFour } from "./majors.js"
import { load, type Major } from "./promiseEntry.js"
import { printRatio } from "./race.js"

const STEPS = 1000
const ROUNDS = 120
const LOOPS = ["steps", "yields", "forks", "promises", "runs"] as const

/**
 * `made` has only made a policy, and `used` has also run a call. That starts an `AsyncLocalStorage`, which on Node 20
 * slows every promise, so `storage` starts one and has no policy.
 */
const ROLES = ["bare", "made", "storage", "used"] as const
type Role = (typeof ROLES)[number]

const serve = async (major: Major, role: Role) => {
  const { Effect, PromisePolicy, Timeout } = await load(major)
  // V8 specialises Effect's interpreter to the steps that it has seen, and no real program has seen only one kind.
  const varied = Effect.retry(Effect.timeout(Effect.andThen(Effect.sleep(1), Effect.fail(0)), 1000), { times: 2 })
  await Effect.runPromiseExit(Effect.scoped(Effect.acquireRelease(varied, () => Effect.void)))
  if (role === "storage") new AsyncLocalStorage().run(1, () => {})
  else if (role !== "bare") {
    const policy = PromisePolicy.make(Timeout.make(1000))
    if (role === "used") await policy.execute(() => 1)
  }
  const step = Effect.sync(() => 1)
  const repeat = (effect: typeof step, times = STEPS) =>
    Effect.runPromise(Effect.replicateEffect(effect, times, { discard: true }))
  const yieldNow = major === 3 ? Effect.yieldNow() : (Effect.yieldNow as never)
  const loops = {
    steps: () => repeat(step, 10 * STEPS),
    yields: () => repeat(Effect.andThen(yieldNow, step)),
    forks: () => repeat(Effect.zipWith(step, step, Math.max, { concurrent: true }), STEPS / 10),
    promises: () => repeat(Effect.promise(() => Promise.resolve(1))),
    runs: async () => {
      for (let done = 0; done < STEPS; done++) await Effect.runPromise(step)
    }
  }
  process.on("message", async (loop: keyof typeof loops) => {
    const start = process.cpuUsage()
    await loops[loop]()
    const { system, user } = process.cpuUsage(start)
    process.send!(system + user)
  })
  process.send!("ready")
}

const answerOf = async (child: ChildProcess): Promise<number> => (await once(child, "message"))[0]

const compare = async (major: Major) => {
  const children = ROLES.map((role) => fork(process.argv[1], ["--as", String(major), role]))
  await Promise.all(children.map(answerOf))
  for (const loop of LOOPS) {
    const best = children.map(() => Infinity)
    for (let round = 0; round < ROUNDS; round++) {
      for (const [index, child] of children.entries()) {
        child.send(loop)
        best[index] = Math.min(best[index], await answerOf(child))
      }
    }
    const [bare, made, storage, used] = best
    printRatio(`Effect ${major}: ${loop} beside a policy / alone`, made, bare, 1.1)
    printRatio(`Effect ${major}: ${loop} after its first call / beside a storage`, used, storage, 1.1)
  }
  for (const child of children) child.disconnect()
}

const [flag, major, role] = process.argv.slice(2)
if (flag === "--as") await serve(Number(major) as Major, role as Role)
else {
  placeBuildForFour()
  for (const each of [3, 4] as const) await compare(each)
}
