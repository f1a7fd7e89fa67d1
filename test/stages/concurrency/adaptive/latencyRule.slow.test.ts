import { describe, expect, it } from "@effect/vitest"
import { playCore } from "../../../support/overload.js"

const shapes = ["constant", "exponential", "log-normal"]

/**
 * The corners of 5 to 200 workers and 10 to 500 ms. A quick backend gets less time than the 20 s and 30 s that a slow
 * one needs, which makes its test harder and cheaper. The smallest and slowest serves ten calls a second, so it is
 * measured for minutes: in less, luck in its service times moves its goodput more than any limit does.
 */
const corners = [
  { workers: 5, meanMillis: 10, second: 100, measureMillis: 3000 },
  { workers: 5, meanMillis: 500, second: 1000, measureMillis: 240_000 },
  { workers: 200, meanMillis: 10, second: 20, measureMillis: 400 },
  { workers: 200, meanMillis: 500, second: 1000, measureMillis: 20_000 }
].flatMap((corner) =>
  shapes.flatMap((shape, index) =>
    (corner.workers === 5 ? [1, 2, 3, 4] : [index + 1]).map((seed) => ({
      ...corner,
      shape,
      seed,
      timeoutMillis: seed % 2 === 0 ? 30 * corner.meanMillis : undefined
    }))
  )
)

const play = (corner, seconds, scenario) => {
  const fromMillis = seconds * corner.second
  return playCore({ ...corner, load: 3, fromMillis, toMillis: fromMillis + corner.measureMillis, ...scenario })
}
const change = (corner, to) => ({ change: { ...corner, ...to, atMillis: 20 * corner.second } })

const expectHeld = ({ goodput, median }) => {
  expect(goodput).toBeGreaterThanOrEqual(0.9)
  expect(median).toBeLessThanOrEqual(2)
}

describe.each(corners)("the latency rule before $workers workers, $shape $meanMillis ms, seed $seed", (corner) => {
  it("holds goodput and latency in an overload, and serves its critical tenth", () => {
    const figures = play(corner, 20, { critical: true })
    expectHeld(figures)
    expect(figures.criticalServed).toBeGreaterThanOrEqual(0.99)
  })

  it("holds them after the backend slows to half speed", () =>
    expectHeld(play(corner, 50, change(corner, { meanMillis: 2 * corner.meanMillis }))))

  it("holds them after its workers double", () =>
    expectHeld(play(corner, 50, change(corner, { workers: 2 * corner.workers }))))

  it("refuses under 0.1% at half load", () => expect(play(corner, 20, { load: 0.5 }).refused).toBeLessThan(0.001))
})

describe("the latency rule", () => {
  it.each(shapes)("does not drift in an hour of overload with %s service times", (shape) => {
    const scenario = { workers: 10, meanMillis: 500, shape, seed: 1, load: 3 }
    const early = playCore({ ...scenario, fromMillis: 60_000, toMillis: 660_000 })
    const late = playCore({ ...scenario, fromMillis: 3_000_000, toMillis: 3_600_000 })
    expectHeld(late)
    expect(late.median).toBeLessThan(1.15 * early.median)
  })
})
