/**
 * Plays a world's callers against its dependency through a policy.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Logger from "effect/Logger"
import * as LogLevel from "effect/LogLevel"
import * as Scope from "effect/Scope"
import { Auto, Deadline, Policy, Retry, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { timeOf } from "../../../src/kernel/time.js"
import { percentile } from "../load.js"
import { Backend, type Reply, type Timers } from "./backend.js"
import { seeded } from "./dependency.js"
import type { Contender } from "./trial.js"
import { endOf, type Shape, type World } from "./worlds.js"

export const contenders = {
  auto: (timeout) => Auto.make({ timeout }),
  bare: (timeout) => Timeout.make(timeout),
  retry: (timeout) => Policy.make([Timeout.make(timeout), Retry.make({ times: 3 })])
} satisfies Record<string, Contender>

/** Of the calls that arrive from the change on. Times are in deadlines. */
export interface Figures {
  /** The percentage that succeed. A call to the bad route counts only once that has healed. */
  readonly success: number
  /** The latency of the successes that arrive in the second half of the change. */
  readonly median: number
  readonly load: number
  readonly endsAt: number
}

/** Makes the effect that sends one attempt to a backend. */
export type Wire = (backend: Backend, isBadRoute: boolean) => Effect.Effect<void, unknown>

export const play = (world: World, contender: Contender, seed: number, deadlineMillis: number, wire: Wire) =>
  Effect.gen(function* () {
    const { areWrites = false, change, from, instances = 1, shape, timeout = 1, until } = world
    const policies = yield* Effect.replicateEffect(contender(timeout * deadlineMillis), instances)
    const timers = yield* timersOf(deadlineMillis)
    const sleepUntil = (at: number) =>
      Effect.suspend(() => Effect.sleep(Math.max(0, at - timers.now()) * deadlineMillis))
    const [random, backend] = [seeded(seed), new Backend(world, timers, seeded(-seed))]
    const calls: Array<{ at: number; took: number; attempts: number; isOk: boolean }> = []

    const call = Effect.suspend(() => {
      const record = { at: timers.now(), took: 0, attempts: 0, isOk: false }
      const isBadRoute = random() < (change.badRoute?.share ?? 0)
      if (record.at >= from - 1e-9 && !(isBadRoute && record.at < until)) calls.push(record)
      const attempt = Effect.suspend(() => (record.attempts++, wire(backend, isBadRoute)))
      const policy = policies[Math.floor(random() * instances)]!
      const request = requestOf(shape, policy, attempt, { repeatable: !areWrites }, deadlineMillis)
      const hasDeadline = timeout > 1 || shape?.kind === "chain"
      return Effect.map(Effect.exit(hasDeadline ? Deadline.set(request, deadlineMillis) : request), (exit) => {
        record.took = timers.now() - record.at
        record.isOk = exit._tag === "Success" && record.took <= 1.001
      })
    })

    const { batch = { workers: 1, calls: 0 }, burst = 0 } = change
    const extra = [
      Effect.replicateEffect(call, burst, { concurrency: "unbounded", discard: true }),
      Effect.replicateEffect(call, batch.calls, { concurrency: batch.workers, discard: true })
    ]
    const fibers = yield* Effect.forEach(extra, (each) => Effect.forkDaemon(Effect.andThen(sleepUntil(from), each)))
    const rateAt = (at: number) => (at >= from && at < until ? change.rate : undefined) ?? world.rate
    const gaps = seeded(seed + 0.5e9)
    for (let at = 0; (at -= Math.log(gaps()) / rateAt(at)) < endOf(world);) {
      yield* sleepUntil(at)
      fibers.push(yield* Effect.forkDaemon(call))
    }
    yield* Effect.forEach(fibers, Fiber.join, { discard: true })

    const served = calls.filter(({ isOk }) => isOk)
    const late = served.filter(({ at }) => at > (from + until) / 2 && at < until - 1).map(({ took }) => took)
    return {
      success: (100 * served.length) / calls.length,
      median: percentile(late, 0.5),
      load: calls.reduce((sum, { attempts }) => sum + attempts, 0) / calls.length,
      endsAt: calls.reduce((last, { at, took }) => Math.max(last, at + took), 0)
    } satisfies Figures
  }).pipe(Effect.scoped, Logger.withMinimumLogLevel(LogLevel.None))

const requestOf = (
  shape: Shape | undefined,
  policy: Policy.Policy<unknown>,
  attempt: Effect.Effect<void, unknown>,
  facts: Policy.CallOptions,
  deadlineMillis: number
): Effect.Effect<unknown, unknown> => {
  const run = (work: Effect.Effect<void, unknown>) => policy.run(work, facts)
  switch (shape?.kind) {
    case undefined:
      return run(attempt)
    case "fan-out":
      return Effect.replicateEffect(run(attempt), shape.calls, { concurrency: "unbounded" })
    case "chain":
      return Effect.replicateEffect(run(attempt), shape.calls)
    case "nested":
      return Array.from({ length: shape.calls }).reduce(run, attempt)
    case "stream":
      return Effect.flatMap(Scope.make(), (scope) =>
        Effect.zipRight(
          Effect.forkDaemon(Effect.delay(Scope.close(scope, Exit.void), 3 * deadlineMillis)),
          Scope.extend(policy.scoped(attempt, facts), scope)
        )
      )
  }
}

const timersOf = (deadlineMillis: number): Effect.Effect<Timers> =>
  Effect.withFiberRuntime((fiber) => {
    const time = timeOf(fiber)
    const startedAt = time.now()
    return Effect.succeed({
      now: () => (time.now() - startedAt) / deadlineMillis,
      after: (delay, task) => void time.setTimer(fiber, delay * deadlineMillis, task)
    })
  })

export const DEADLINE_MILLIS = 4000

export const errorOf = ({ isTooMany, retryAfter = 0 }: NonNullable<Reply>): unknown =>
  isTooMany
    ? { status: 429, headers: retryAfter > 0 ? { "retry-after-ms": Math.ceil(retryAfter * DEADLINE_MILLIS) } : {} }
    : { transient: true, retryAfter: retryAfter * DEADLINE_MILLIS }

const direct: Wire = (backend, isBadRoute) =>
  Effect.async((resume) =>
    backend.request(isBadRoute, (reply) => resume(reply === undefined ? Effect.void : Effect.fail(errorOf(reply))))
  )

/** On simulated time. */
export const simulate = (world: World, contender: Contender, seed: number): Promise<Figures> =>
  Effect.runPromise(
    Simulation.run(play(world, contender, seed, world.deadlineMillis ?? DEADLINE_MILLIS, direct), { seed })
  )

/** Points by which `Auto` may be behind a bare timeout before that counts as harm. */
export const HARM = 3

export const compare = async (seed: number, world: World) => ({
  seed,
  auto: (await simulate(world, contenders.auto, seed)).success,
  bare: (await simulate(world, contenders.bare, seed)).success
})
