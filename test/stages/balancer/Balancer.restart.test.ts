import { describe, expect } from "@effect/vitest"
import { Clock, Effect, Fiber, Random } from "effect"
import { Auto, Balancer, Policy, Retry, Timeout } from "effect-resilience"
import { simulate } from "../../support/balancer.js"

const REFUSED = { code: "ECONNREFUSED" }
const DOWN_MILLIS = 2000
/** Each replica goes down this long after the one before, which is then up again and still ejected. */
const STEP_MILLIS = 3000

/** The calls that are lost while each replica is restarted in turn. A call takes 10 ms. */
const lostInRestart = ({ gapMillis = 20, options = () => ({}), replicas, stage }) =>
  Effect.gen(function* () {
    const endpoints = Array.from({ length: replicas }, (_, index) => index)
    let now = 0
    const isUp = (index) => {
      const sinceStop = now - 1000 - index * STEP_MILLIS
      return sinceStop < 0 || sinceStop >= DOWN_MILLIS
    }
    const balancer = yield* Balancer.make({ endpoints, ...options(isUp) })
    const policy = yield* stage
    const startedAt = yield* Clock.currentTimeMillis
    const tick = Effect.map(Clock.currentTimeMillis, (millis) => (now = millis - startedAt))
    const work = balancer.use((index) => (isUp(index) ? Effect.sleep(10) : Effect.delay(Effect.fail(REFUSED), 1)))
    const calls = []
    while ((yield* tick) < 2000 + replicas * STEP_MILLIS) {
      const call = policy.run(Effect.zipRight(tick, work), { key: `user ${calls.length % 50}` })
      calls.push(yield* Effect.fork(Effect.isFailure(call)))
      yield* Effect.sleep(yield* Random.nextRange(0, 2 * gapMillis))
    }
    return (yield* Effect.forEach(calls, Fiber.join)).filter(Boolean).length
  })

const auto = Auto.make({ timeout: "1 second" })
const retryOnce = Policy.make([Timeout.make("1 second"), Retry.make({ times: 1 })])

describe.each([1, 2, 3])("a rolling restart, on seed %d,", (seed) => {
  const loses = (name, most, world) =>
    simulate(
      `loses at most ${most} calls ${name}`,
      function* () {
        expect(yield* lostInRestart(world)).toBeLessThanOrEqual(most)
      },
      seed
    )

  loses("of two replicas under Auto", 0, { replicas: 2, stage: auto })
  loses("of two replicas with one retry", 1, { replicas: 2, stage: retryOnce })
  loses("of two quiet replicas with one retry", 1, { replicas: 2, stage: retryOnce, gapMillis: 150 })
  loses("of two sticky replicas with one retry", 1, {
    replicas: 2,
    stage: retryOnce,
    options: () => ({ sticky: true })
  })
  loses("of three replicas with one retry", 1, { replicas: 3, stage: retryOnce })
  // Five failures eject the first, and a few more find that it is back.
  loses("of two replicas with no retry", 10, { replicas: 2, stage: Policy.make([]) })
  loses("when a health check sees only the second replica stop", 0, {
    replicas: 2,
    stage: retryOnce,
    options: (isUp) => ({ isReady: (index) => index === 0 || isUp(index) })
  })
})

simulate("a dead endpoint gets no retries while the other one only fails now and then", function* () {
  const balancer = yield* Balancer.make({ endpoints: ["dead", "flaky"], ejection: { base: "1 hour" } })
  const retry = yield* Retry.make({ times: 1, budget: false })
  const visits = { dead: 0, flaky: 0 }
  const call = retry(
    balancer.use((name) => (++visits[name] % 10 === 0 || name === "dead" ? Effect.fail(REFUSED) : Effect.void))
  )
  yield* Effect.replicateEffect(Effect.ignore(call), 300)
  expect(visits.dead).toBe(5)
})
