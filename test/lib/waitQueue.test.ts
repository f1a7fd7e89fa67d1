import { expect, it } from "@effect/vitest"
import fc from "fast-check"
import { FIRST_COME, Waiter, WaitQueue } from "../../src/lib/waitQueue.js"

const filled = (keys: string, rules = FIRST_COME) => {
  const queue = new WaitQueue()
  const waiters = keys.split("").map((key) => new Waiter(2, Infinity, key))
  for (const waiter of waiters) queue.offer(waiter, rules)
  return { queue, waiters }
}

const serveAll = (queue: WaitQueue, rules = FIRST_COME, now = 0) => {
  const served: Array<Waiter> = []
  for (let next = queue.next(rules, now); next !== undefined; next = queue.next(rules, now)) {
    queue.end(next, "admitted")
    served.push(next)
  }
  return served
}

const keysOf = (waiters: Array<Waiter>) => waiters.map(({ key }) => key).join("")
const standing = { ...FIRST_COME, standingAfterMillis: 100, standingWaitMillis: 20 }

it("serves keys in turn, and a key keeps its turn when one of its waiters leaves", () => {
  const { queue, waiters } = filled("aaaabbc")
  queue.end(waiters[0], "left")
  expect(keysOf(serveAll(queue))).toBe("abcaba")
})

it("moves the waiter that it would drop to the front of another queue, without waking it", () => {
  const [from, to] = [filled("abb"), filled("bb")]
  const moved = from.queue.last()
  from.queue.remove(moved)
  expect([moved === from.waiters[2], moved.state, from.queue.size]).toEqual([true, "waiting", 2])
  to.queue.offer(Object.assign(moved, { goesFirst: true }))
  expect(serveAll(to.queue).map((waiter) => to.waiters.indexOf(waiter))).toEqual([-1, 0, 1])
})

it("when full, drops the newest of the key with most waiters until the keys are level", () => {
  const { queue, waiters } = filled("aaaaabbba", { ...FIRST_COME, places: 5 })
  expect(waiters.map(({ state }) => state).join(" ")).toBe(
    "waiting waiting waiting displaced displaced waiting waiting full full"
  )
  expect(queue.size).toBe(5)
})

it("when full, gives the place of a waiter whose deadline has passed to anyone", () => {
  const [queue, rules] = [new WaitQueue(), { ...FIRST_COME, places: 1 }]
  const [expired, lesser] = [new Waiter(0, 50), new Waiter(3)]
  queue.offer(expired, rules, 0)
  queue.offer(lesser, rules, 50)
  expect([expired.state, lesser.state]).toEqual(["deadline", "waiting"])
})

it("serves newest first, with the short wait, only the key whose line is standing", () => {
  const rules = { ...standing, places: 4 }
  const { queue, waiters } = filled("aaa", rules)
  const [quiet, noisy] = [new Waiter(2, Infinity, "b"), new Waiter(2, Infinity, "a")]
  for (const waiter of [quiet, noisy]) queue.offer(waiter, rules, 150)
  expect([waiters[0].state, quiet.expiresAt, noisy.expiresAt]).toEqual(["displaced", 250, 170])
  const all = [...waiters, quiet, noisy]
  expect(serveAll(queue, rules, 150).map((waiter) => all.indexOf(waiter))).toEqual([4, 3, 2, 1])
})

it("drops from the key that has most waiters now, after others have left", () => {
  const { queue, waiters } = filled("aaabb")
  for (const waiter of waiters.slice(0, 2)) queue.end(waiter, "admitted")
  expect(queue.last().key).toBe("b")
})

it("lets an important call wait in full while less important ones wait", () => {
  const { queue } = filled("a", standing)
  const important = new Waiter(0)
  queue.offer(important, { ...standing, maxWaitMillis: 5000 })
  expect(important.expiresAt).toBe(5000)
})

it("keeps its bound, wakes each waiter once, and serves in the order that it lists", () => {
  const step = fc.oneof(
    { weight: 3, arbitrary: fc.record({ rank: fc.nat(3), key: fc.constantFrom("a", "b", "c", undefined) }) },
    { weight: 1, arbitrary: fc.record({ end: fc.nat(20), outcome: fc.constantFrom("left", "admitted") }) }
  )
  const property = fc.property(fc.array(step, { maxLength: 60, size: "max" }), fc.nat(30), (steps, places) => {
    const [queue, rules] = [new WaitQueue(), { ...standing, places }]
    const [all, woken] = [[], []]
    for (const [index, { end, key, outcome, rank }] of steps.entries()) {
      if (end === undefined) {
        const waiter = new Waiter(rank, Infinity, key)
        waiter.wake = () => woken.push(waiter)
        queue.offer(waiter, rules, index * 5)
        if (waiter.state === "waiting") all.push(waiter)
      } else if (end < all.length) queue.end(all[end], outcome)
      expect(queue.size).toBe(all.filter(({ state }) => state === "waiting").length)
      expect(queue.size).toBeLessThanOrEqual(places)
    }
    const listed = [...queue.inOrder(rules, 300)].map((waiter) => all.indexOf(waiter))
    const served = serveAll(queue, rules, 300)
    expect(served.map((waiter) => all.indexOf(waiter))).toEqual(listed)
    expect(served.map(({ rank }) => rank)).toEqual(served.map(({ rank }) => rank).toSorted((a, b) => a - b))
    expect([woken.length, new Set(woken).size]).toEqual([all.length, all.length])
  })
  fc.assert(property, { seed: 3 })
})

it("gives no place to a waiter whose deadline has passed", () => {
  const [queue, late] = [new WaitQueue(), new Waiter(2, 100)]
  queue.offer(late, FIRST_COME, 100)
  expect([late.state, queue.size]).toEqual(["deadline", 0])
})

it("when full, never drops a waiter for a less important one", () => {
  const rules = { ...FIRST_COME, places: 2 }
  const { queue, waiters } = filled("aa", rules)
  const low = new Waiter(3, Infinity, "b")
  queue.offer(low, rules)
  expect([low, ...waiters].map(({ state }) => state)).toEqual(["full", "waiting", "waiting"])
})

it("keeps a waiter that went first when the one behind it leaves", () => {
  const { queue, waiters } = filled("aa")
  const first = Object.assign(new Waiter(2, Infinity, "a"), { goesFirst: true })
  queue.offer(first)
  queue.end(waiters[0], "left")
  expect([...queue.inOrder()].map((each) => [first, ...waiters].indexOf(each))).toEqual([0, 2])
})
