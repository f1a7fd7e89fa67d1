import { afterEach, expect, it, vi } from "vitest"
import { HostTimers } from "../../src/kernel/hostTimers.js"

afterEach(() => {
  vi.unstubAllGlobals()
  vi.useRealTimers()
})

/** Timers on a simulated host. A pause is a jump of its time in which no timer runs. */
const simulated = () => {
  vi.useFakeTimers({ now: 0 })
  const fired = []
  const timers = new HostTimers(() => Date.now())
  const set = (millis) => timers.set(millis, () => fired.push(Date.now()))
  return { timers, fired, set, pause: (millis) => vi.setSystemTime(Date.now() + millis) }
}

/** Not `spyOn`: restoring a spy, which vitest does again after the file, would put the fake timer back for good. */
const watched = (name) => {
  const spy = vi.fn(globalThis[name])
  vi.stubGlobal(name, spy)
  return spy
}

it("a delay beyond the host's longest does not wake the process every millisecond", () => {
  const { fired, set } = simulated()
  const armed = watched("setTimeout")
  set(100 * 86_400_000)
  vi.advanceTimersByTime(100)
  expect([fired, armed.mock.calls.length]).toEqual([[], 1])
})

it("the heartbeat holds no process open", () => {
  const { timers } = simulated()
  const started = watched("setInterval")
  timers.watch(0)
  expect(started.mock.results.map(({ value }) => value.hasRef())).toEqual([false])
})

it("a pause is seen however late in a call it comes, and the time between calls is none", () => {
  const { pause, timers } = simulated()
  timers.watch(0)
  vi.advanceTimersByTime(1000)
  pause(300)
  expect([0, 1200].map((at) => timers.pausedMillisSince(at))).toEqual([300, 100])
  timers.unwatch()
  vi.advanceTimersByTime(1000)
  expect([vi.getTimerCount(), timers.pausedMillisSince(0)]).toEqual([0, 300])
})

it("a timer that came due in a pause gives sockets 10 ms to be read", () => {
  const { fired, pause, set } = simulated()
  set(1)
  pause(500)
  vi.advanceTimersByTime(100)
  expect(fired).toEqual([511])
})

it("one pause after another does not put a timer off for ever", () => {
  const { fired, pause, set } = simulated()
  set(1)
  for (let round = 0; round < 3; round++) {
    pause(500)
    vi.advanceTimersByTime(10)
  }
  expect(fired).toHaveLength(1)
})
