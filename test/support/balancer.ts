/** What the tests of the balancer share. */
import { it } from "@effect/vitest"
import { Effect, Logger, Queue, Stream } from "effect"
import { Balancer } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"

export const simulate = (name, body, seed = 1) =>
  it.effect(name, () => {
    const logs = []
    const logger = Logger.make(({ message }) => logs.push(String(message)))
    return Simulation.run(Effect.scoped(Effect.gen(() => body(logs))), { seed }).pipe(
      Effect.provide(Logger.replace(Logger.defaultLogger, logger))
    )
  })

export const statuses = (balancer) =>
  Effect.map(balancer.snapshot, (all) => Object.fromEntries(all.map((each) => [each.endpoint, each.status])))

export const picks = (balancer, count) => Effect.replicateEffect(balancer.use(Effect.succeed), count)

export const fed = (options = {}) =>
  Effect.gen(function* () {
    const queue = yield* Queue.unbounded()
    const balancer = yield* Balancer.make({ ...options, endpoints: Stream.fromQueue(queue) })
    return { balancer, change: (...changes) => Effect.zipRight(Queue.offerAll(queue, changes), Effect.sleep(1)) }
  })
