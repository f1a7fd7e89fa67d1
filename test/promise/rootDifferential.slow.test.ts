/**
 * A call that starts without a fiber must do just what one with a fiber does. Each seed draws a policy and its callers,
 * and runs them both ways on fake timers.
 */
import FakeTimers from "@sinonjs/fake-timers"
import { Effect, Layer, Random } from "effect"
import { AsyncLocalStorage, AsyncResource } from "node:async_hooks"
import { createServer } from "node:http"
import { Duplex } from "node:stream"
import { setTimeout as sleep } from "node:timers/promises"
import { describe, expect, it, vi } from "vitest"
import { Auto, Backoff, Breaker, ConcurrencyLimit, Hedge, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import { Root } from "../../src/promise/root.js"
import { seeded } from "../support/auto/dependency.js"
import { never, transient } from "./support.js"

const SEEDS = 50
/** A malformed value is ignored. */
const DEADLINE = "x-request-timeout-ms"
/** It holds the function that notes what happens to a call. */
const storage = new AsyncLocalStorage<(...words) => void>()
const flush = () => new Promise((resolve) => setImmediate(resolve))

const bounds = () => Object.values(PromisePolicy.current()).slice(0, 2)

/** Lets every retry go, and notes the context in which a stage runs the caller's code. */
const noteRetry = () => (storage.getStore()?.("may retry within", ...bounds()), true)

const scenarioOf = (seed, isAuto) => {
  const random = seeded(seed)
  const pick = (...choices) => choices[Math.floor(random() * choices.length)]
  const some = (most, draw) => Array.from({ length: 1 + Math.floor(random() * most) }, draw)
  // Times are fine enough that two things seldom fall due together.
  const millis = () => 1 + Math.floor(random() * 100_000)
  const stage = () =>
    pick(
      Timeout.make(2 * millis()),
      Retry.make({ times: 2, backoff: Backoff.fixed(pick(0, millis())), budget: false, while: noteRetry }),
      Hedge.make({ after: millis(), budget: false }),
      Breaker.make({ consecutiveFailures: 3, openFor: millis() }),
      ConcurrencyLimit.make({ limit: pick(1, 3), queue: pick(0, 4) }),
      RateLimit.make({ algorithm: "token-bucket", limit: 3, per: millis(), maxWait: pick(0, millis()) })
    )
  const auto = () =>
    Auto.make({ timeout: 8 * millis(), rateLimit: pick(undefined, undefined, { limit: 3, per: millis() }) })
  const attempt = () => ({
    does: pick("succeed", "succeed", "succeed", "fail", "fail", "throw", "hang", "leave"),
    for: pick(0, millis(), millis(), millis()),
    bodyFor: pick(0, 0, millis())
  })
  const caller = () => ({
    at: pick(1, 10) * millis(),
    leavesAfter: pick(undefined, undefined, millis()),
    repeatable: pick(true, true, false, undefined),
    [pick("none", "own", "enclosing")]: { deadline: 2 * millis(), priority: pick("low", "high") },
    attempts: some(4, attempt)
  })
  return {
    stages: isAuto ? [auto()] : some(5, stage),
    // Auto queues and resends only once it has seen some calls.
    callers: some(isAuto ? 40 : 12, caller),
    disposeAt: pick(10 * millis(), 4_000_000)
  }
}

const after = (millis, task) => (millis === 0 ? task() : setTimeout(() => task(), millis))

/** `Middleware.fetch` waits on a real timer for the end of a body. Fake time stands still until that has fired. */
let hasNewBody = false

const responseOf = ({ bodyFor }) => {
  hasNewBody ||= bodyFor > 0
  const pull = (body) => new Promise((end) => after(bodyFor, end)).then(() => body.close())
  return new Response(new ReadableStream({ pull }))
}

const settle = async () => {
  for (let turn = 0; turn < 3; turn++) await flush()
  if (!hasNewBody) return
  hasNewBody = false
  await sleep(1)
  await settle()
}

const adviceIn = ({ headers, status }) => [status, ...["ratelimit", "retry-after-ms"].map((name) => headers.get(name))]

/** Each way into a policy makes one call. `work` takes an attempt's signal, and gives its plan or a promise of that. */
const entries = {
  execute: (policy, work, { note, own, repeatable, signal }) =>
    policy
      .execute((attempt) => work(attempt.signal), {
        ...own,
        classify: () => note("is classified", ...bounds()),
        repeatable,
        signal
      })
      .then(({ number }) => number),

  "policy.fetch": async (policy, work, { repeatable, signal }) => {
    const send = policy.fetchWith({ fetch: async (_, init) => responseOf(await work(init.signal)) })
    const response = await send("http://peer.test/", { method: repeatable === true ? "GET" : "POST", signal })
    return [response.status, await response.text()]
  },

  "Middleware.fetch": async (policy, work, { own, signal }) => {
    const handle = Middleware.fetch(policy, { priority: () => own?.priority })(() => {
      const plan = work(PromisePolicy.current().signal)
      return plan instanceof Promise ? plan.then(responseOf) : responseOf(plan)
    })
    const response = await handle(
      new Request("http://server.test/", { headers: { [DEADLINE]: own?.deadline }, signal })
    )
    return [...adviceIn(response), await response.text()]
  },

  /** Node's server, on a connection in memory. The result is all that the client was sent. */
  "Middleware.express": (policy, work, { own, signal }) => {
    const admit = Middleware.express(policy, { priority: () => own?.priority })
    const server = createServer((request, response) => {
      response.sendDate = false
      const answer = ({ bodyFor }) => after(bodyFor, response.writeHead(200).end.bind(response, "body"))
      admit(request, response, () => {
        const plan = work(PromisePolicy.current().signal)
        return plan instanceof Promise ? plan.then(answer) : answer(plan)
      })
    })
    let sent = ""
    const socket = new Duplex({ read: () => {}, write: (chunk, _, done) => ((sent += chunk), done()) })
    socket.on("finish", () => socket.destroy())
    signal.addEventListener("abort", () => socket.destroy())
    server.emit("connection", socket)
    socket.push(`GET / HTTP/1.1\r\nhost: server.test\r\nconnection: close\r\n${DEADLINE}: ${own?.deadline}\r\n\r\n`)
    return new Promise((resolve) => socket.on("close", () => resolve(sent)))
  }
}

/** Like real ones, its timers keep the async context in which they were set. */
const installClock = () => {
  const clock = FakeTimers.install({ toFake: ["setTimeout", "clearTimeout", "performance", "Date"] })
  const fake = setTimeout
  globalThis.setTimeout = Object.assign((task, millis) => fake(AsyncResource.bind(task), millis), fake)
  return clock
}

const traceOf = async (enter, { callers, disposeAt, stages }) => {
  const clock = installClock()
  const trace: Array<string> = []
  const record = (...words) => void trace.push([clock.now, ...words].join(" "))
  const policy = PromisePolicy.make(Policy.make(stages), { layer: Layer.setRandom(Random.make(1)) })
  policy.on(({ _tag, stage, verdict }) => record("event", stage, _tag, verdict))
  const outer = PromisePolicy.make(Policy.make([]))
  await Promise.all([policy.snapshot(), outer.snapshot()])

  const call = (name, { attempts, enclosing, leavesAfter, own, repeatable }) => {
    const note = (...words) => record(name, ...words, storage.getStore() === note ? "" : "in another's context")
    const controller = new AbortController()
    const leave = () => storage.run(undefined as never, () => controller.abort("left"))
    if (leavesAfter !== undefined) setTimeout(leave, leavesAfter)
    let started = 0
    const work = (signal) => {
      const plan = { ...attempts[started++ % attempts.length], number: started }
      note("starts", plan.number, ...bounds())
      signal.addEventListener("abort", () => note("aborts", plan.number))
      if (plan.does === "throw") throw transient()
      if (plan.does === "leave") leave()
      if (plan.does === "hang" || plan.does === "leave") return never()
      if (plan.does === "succeed" && plan.for === 0) return plan
      return new Promise((resolve, reject) =>
        after(plan.for, () => (plan.does === "fail" ? reject(transient()) : resolve(plan)))
      )
    }
    const start = () => enter(policy, work, { note, own, repeatable, signal: controller.signal })
    const result = storage.run(note, () => (enclosing === undefined ? start() : outer.execute(start, enclosing)))
    result.then(
      (value) => record(name, "gives", value),
      (error) => record(name, "fails with", error.message ?? error)
    )
  }

  callers.forEach((caller, name) => setTimeout(() => call(name, caller), caller.at))
  let disposal = Promise.resolve()
  setTimeout(() => {
    disposal = policy.snapshot().then(({ stages }) => {
      record("in flight", ...stages.map(({ state }) => state.inFlight))
      return policy.dispose()
    })
  }, disposeAt)
  try {
    while (clock.countTimers() > 0) {
      clock.next()
      await settle()
    }
    await disposal.then(outer.dispose)
  } finally {
    clock.uninstall()
  }
  return trace.sort()
}

/** A root does without a fiber only if its effect opens a policy's call at once. */
const withFibers = async (run) => {
  const { start } = Root.prototype as { start: (this: Root, make: unknown) => void }
  const spy = vi.spyOn(Root.prototype, "start").mockImplementation(function (this: Root, make) {
    start.call(this, () => Effect.suspend(make))
  })
  return run().finally(() => spy.mockRestore())
}

describe.each(Object.entries(entries))("%s does the same with and without a fiber", (_, enter) => {
  it.each([
    ["random stages", false],
    ["Auto", true]
  ])("through %s", async (_, isAuto) => {
    for (const method of ["error", "log"] as const) vi.spyOn(console, method).mockImplementation(() => {})
    for (let seed = 1; seed <= SEEDS; seed++) {
      const run = () => traceOf(enter, scenarioOf(seed, isAuto))
      const trace = await run()
      expect(trace, `seed ${seed}`).toEqual(await withFibers(run))
      expect(
        trace.filter((line) => /starts.*another/.test(line)),
        `seed ${seed}`
      ).toEqual([])
    }
  })
})
