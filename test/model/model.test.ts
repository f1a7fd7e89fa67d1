import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { ConcurrencyLimit, Policy, RateLimit } from "effect-resilience"
import { faultsOf } from "./model.js"
import { makers } from "./stages.js"
import { changed } from "../../src/kernel/views.js"

const seeds = (count) => Array.from({ length: count }, (_, index) => index + 1)

it.live("random stacks of stages keep every invariant", () =>
  Effect.map(
    Effect.forEach(seeds(100), (seed) => faultsOf(seed)),
    (faults) => expect(faults.flat()).toEqual([])
  )
)

it.live("an unmarked call under Auto never overlaps itself, and never follows an unknown outcome", () => {
  const { auto, concurrency, resend, timeout } = makers
  return Effect.map(
    Effect.forEach(seeds(60), (seed) => faultsOf(seed, { auto, concurrency, resend, timeout })),
    (faults) => expect(faults.flat()).toEqual([])
  )
})

describe("the model notices", () => {
  const broken = (run) => () => ({
    options: () => undefined,
    make: () => Effect.sync(() => Policy.stage({ name: "broken", cooperative: true, run: run() }))
  })
  const loosened = (maker, make) => (dice) => ({
    ...maker(dice),
    make: (options) => make({ ...options, limit: options.limit * 3 })
  })
  const unasked = (maker) => (dice) => ({ ...maker(dice), isChosen: false })
  const leaksOnFailure = () => {
    let held = 0
    return (next, call) => (held++ < 5 ? Effect.tap(next(call), () => held--) : Effect.fail(held--))
  }

  it.live.each([
    [
      "a concurrency limit that admits too many",
      loosened(makers.concurrency, ConcurrencyLimit.make),
      "permits are in use"
    ],
    ["a rate limit that admits too much", loosened(makers.rate, RateLimit.make), "admitted"],
    ["a permit that is not returned", broken(leaksOnFailure), "refuses a call at rest"],
    [
      "a retry of what is unrepeatable",
      broken(() => (next, call) => Effect.retry(next(call), { times: 1 })),
      "ran twice"
    ],
    ["a retry after an unknown outcome", unasked(makers.retry), "followed an unknown outcome"],
    ["a second attempt beside the first", unasked(makers.hedge), "overlapped itself"],
    ["a wait that the deadline cannot cut", broken(() => (next, call) => Effect.delay(next(call), 50)), "ended late"],
    [
      "work that the deadline cannot cut",
      broken(() => (next, call) => next(changed(call, { facts: { transport: { isShielded: () => true } } }))),
      /work ran|stuck/
    ],
    [
      "a fiber that is left behind",
      broken(() => (next, call) => Effect.zipRight(Effect.forkDaemon(Effect.sleep(9000)), next(call))),
      "fibers are left over"
    ],
    [
      "an attempt after the call's end",
      broken(() => (next, call) => Effect.forkDaemon(Effect.delay(next(call), 20))),
      "after its call had ended"
    ]
  ])("%s", ([, maker, expected]) =>
    Effect.gen(function* () {
      const faults = yield* Effect.forEach(seeds(12), (seed) =>
        faultsOf(seed, { broken: maker, timeout: makers.timeout })
      )
      expect(faults.flat().join("\n")).toMatch(expected)
    })
  )
})
