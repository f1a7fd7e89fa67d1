import { Readable } from "node:stream"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import { describe, expect, it } from "vitest"
import { Breaker, ConcurrencyLimit, Errors, Hedge, RateLimit, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { latch, never, policyOf, rejection, retry, transient, turn, until } from "./support.js"

const collect = async (iterable, all = []) => {
  for await (const each of iterable) all.push(each)
  return all
}
const one = () => ConcurrencyLimit.make({ limit: 1, queue: 0 })
const isFree = (policy) =>
  policy.execute(() => true).catch((error) => (error instanceof Errors.Overloaded ? false : Promise.reject(error)))

async function* endless() {
  for (let n = 0; ; n++) yield n
}

describe("stream", () => {
  it.each([
    [
      "a generator",
      async function* () {
        yield* [1, undefined, 3]
      },
      [1, undefined, 3]
    ],
    ["an empty one", async function* () {}, []],
    ["a promise of a Node stream", async () => Readable.from([1, 2]), [1, 2]],
    ["a web stream", () => ReadableStream.from([1, 2]), [1, 2]]
  ])("gives the elements of %s, and frees its permit", async (_, work, elements) => {
    const policy = policyOf(Timeout.make("1 minute"), one())
    expect(await collect(policy.stream(work))).toEqual(elements)
    expect(await isFree(policy)).toBe(true)
  })

  it("starts at the first next, reads nothing ahead, and answers calls of next in order", async () => {
    const read = []
    const iterator = policyOf(retry()).stream(async function* () {
      for (const n of [1, 2, 3]) yield read.push(n)
    })
    await turn()
    expect(read).toEqual([])
    await iterator.next()
    await turn()
    expect(read).toEqual([1])
    const rest = await Promise.all([1, 2, 3, 4].map(() => iterator.next()))
    expect(rest.map(({ done, value }) => done || value)).toEqual([2, 3, true, true])
  })

  it("retries until the first element and never after it, when the failure counts against the dependency", async () => {
    const policy = policyOf(retry(5), Breaker.make({ consecutiveFailures: 2, openFor: "1 hour" }))
    const [error, seen] = [transient(), []]
    const work = async function* ({ attempt }) {
      if (attempt > 1) yield attempt
      throw error
    }
    expect(await rejection(collect(policy.stream(work), seen))).toBe(error)
    expect(seen).toEqual([2])
    expect(await rejection(policy.execute(() => {}))).toBeInstanceOf(Errors.BreakerOpen)
  })

  it("is cut by a timeout before its first element, and closes an iterable that comes too late", async () => {
    const [late, source, signals] = [latch(), Readable.from([1]), []]
    const iterable = { [Symbol.asyncIterator]: () => ({ return: async () => source.destroy() }) }
    const stream = policyOf(Timeout.make(5)).stream(({ signal }) => (signals.push(signal), late))
    expect(await rejection(collect(stream))).toBeInstanceOf(Errors.TimedOut)
    expect(signals[0].aborted).toBe(true)
    late.open(iterable)
    await until(() => source.destroyed)
  })

  it("is bound after its first element by idleTimeout and an inherited deadline alone", async () => {
    const seen = []
    const work = async function* () {
      yield PromisePolicy.current().remainingMillis <= 60_000
      yield Math.round(PromisePolicy.current().remainingMillis / 3_600_000)
      await never()
    }
    const stream = policyOf(Timeout.make("1 minute")).stream(work, { idleTimeout: 200, deadline: "2 hours" })
    expect(await rejection(collect(stream, seen))).toMatchObject({ _tag: "TimedOut", limit: "read" })
    expect(seen).toEqual([true, 2])
  })

  it("holds its permit until a break, which waits for the source to clean up", async () => {
    const policy = policyOf(one())
    let hasCleanedUp = false
    const work = async function* () {
      try {
        yield* endless()
      } finally {
        await turn()
        hasCleanedUp = true
      }
    }
    for await (const _ of policy.stream(work)) {
      expect(await isFree(policy)).toBe(false)
      break
    }
    expect([hasCleanedUp, await isFree(policy)]).toEqual([true, true])
  })

  it("can be closed while a read hangs", async () => {
    const policy = policyOf(one())
    const iterator = policy.stream(async function* ({ signal }) {
      yield signal
      await never()
    })
    const { value: signal } = await iterator.next()
    const hung = iterator.next()
    await iterator.return()
    expect([(await hung).done, signal.aborted, await isFree(policy)]).toEqual([true, true, true])
  })

  it("stops at the caller's signal and at dispose, even while nobody reads", async () => {
    const policy = policyOf(one())
    const [controller, reason] = [new AbortController(), new Error("left")]
    const first = policy.stream(endless, { signal: controller.signal })
    await first.next()
    controller.abort(reason)
    await until(() => isFree(policy))
    expect([await rejection(first.next()), (await first.next()).done]).toEqual([reason, true])

    const second = policy.stream(endless)
    await second.next()
    await policy.dispose()
    await expect(second.next()).rejects.toThrow(/disposed/)
  })

  it("frees the permit of an iterator that was dropped", async () => {
    setFlagsFromString("--expose-gc")
    const [collectGarbage, policy] = [runInNewContext("gc"), policyOf(one())]
    await policy.stream(endless).next()
    await until(() => (collectGarbage(), isFree(policy)))
  })

  it("reads the winner of a hedge, and aborts the loser", async () => {
    const signals = []
    const work = async function* ({ attempt, signal }) {
      if (signals.push(signal) === 1) await never()
      yield* [attempt, signal.aborted]
    }
    expect(await collect(policyOf(Hedge.make({ after: 1 })).stream(work))).toEqual([2, false])
    expect(signals[0].aborted).toBe(true)
  })

  it("names a bad argument", async () => {
    await expect(collect(policyOf().stream(endless()))).rejects.toThrow(/stream.*work.*a function/)
    await expect(collect(policyOf().stream(async () => 7))).rejects.toThrow(/AsyncIterable/)
    await expect(collect(policyOf().stream(endless, { idleTimeout: 0 }))).rejects.toThrow(/idleTimeout/)
  })
})

describe("PromisePolicy.settle", () => {
  const tokens = () => RateLimit.make({ limit: 100, per: "1 day", unit: "tokens" })
  const settleAll = () => PromisePolicy.settle({ costs: { tokens: 100 } })
  const estimate = { costs: { tokens: 10 } }
  const settlingAtEnd = async function* () {
    try {
      yield* endless()
    } finally {
      await turn()
      await settleAll()
    }
  }

  it.each([
    ["in the work", (policy) => policy.execute(() => turn().then(settleAll), estimate)],
    ["in a call inside the work", (policy) => policy.execute(() => policyOf(retry()).execute(settleAll), estimate)],
    [
      "after the call has ended",
      async (policy) => (await policy.execute(() => ({ later: turn().then(settleAll) }), estimate)).later
    ],
    [
      "as a stream is left",
      async (policy) => {
        for await (const _ of policy.stream(settlingAtEnd, estimate)) break
      }
    ],
    [
      "as a stream is left whose enclosing call has ended",
      async (policy) => {
        const iterator = policyOf().stream(settlingAtEnd)
        await policy.execute(() => iterator.next(), estimate)
        await iterator.return()
      }
    ]
  ])("replaces the charge %s", async (_, call) => {
    const policy = policyOf(Timeout.make("1 minute"), tokens())
    await call(policy)
    expect(await rejection(policy.execute(() => {}, estimate))).toBeInstanceOf(Errors.RateLimited)
  })

  it("is rejected with the name of a bad amount", async () => {
    const work = () => PromisePolicy.settle({ costs: { tokens: -1 } })
    await expect(policyOf(tokens()).execute(work)).rejects.toThrow(/costs\.tokens/)
  })
})
