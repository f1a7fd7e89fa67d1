import { afterEach, beforeEach, expect, it, vi } from "vitest"
import { Stagger } from "../../src/redis/stagger.js"

beforeEach(() => void vi.useFakeTimers({ toFake: ["setImmediate", "performance"] }))
afterEach(() => void vi.useRealTimers())

const setUp = () => {
  const stagger = new Stagger()
  const sent: Array<string> = []
  return { sent, pass: (name: string, isFull: boolean) => stagger.pass(isFull, () => sent.push(name)) }
}

it("keeps the end of a dense burst for one turn, in order", () => {
  const { pass, sent } = setUp()
  for (const name of "abc") pass(name, true)
  pass("d", false)
  expect(sent.join("")).toBe("ab")
  vi.runAllTimers()
  pass("e", true)
  expect(sent.join("")).toBe("abcde")
})

it("never keeps back the commands of a light load", () => {
  const { pass, sent } = setUp()
  for (const name of "abcd") pass(name, false)
  expect(sent.join("")).toBe("abcd")
  expect(vi.getTimerCount()).toBe(0)
})

it("keeps nothing back in a slow turn", () => {
  const { pass, sent } = setUp()
  const now = vi.spyOn(performance, "now")
  for (const [index, name] of ["a", "b", "c", "d"].entries()) {
    now.mockReturnValue(index * 5)
    pass(name, true)
  }
  expect(sent.join("")).toBe("abcd")
})
