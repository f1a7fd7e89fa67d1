/**
 * The cost of a call among 10,000 and among 100,000 that are waiting or in flight, half of which are interrupted.
 */
import { Effect, Fiber, FiberId } from "effect"
import { ConcurrencyLimit, Policy, RateLimit, Timeout } from "effect-resilience"
import { printRatio, race } from "./race.js"

/** The work's own latch must not be what is measured, so each waiter leaves it in constant time. */
const makeLatch = () => {
  const waiters = new Set<() => void>()
  let isOpen = false
  const pass = Effect.async<void>((resume) => {
    const wake = () => resume(Effect.void)
    if (isOpen) return wake()
    waiters.add(wake)
    return Effect.sync(() => waiters.delete(wake))
  })
  return { pass, open: () => ((isOpen = true), waiters.forEach((wake) => wake())) }
}

const crowd = (size: number, stage: Policy.Stage<unknown, never, never>, finishes: boolean) =>
  Effect.gen(function* () {
    const policy = yield* stage
    const latch = makeLatch()
    const fibers = yield* Effect.replicateEffect(Effect.fork(policy(latch.pass)), size)
    yield* Effect.sleep(1)
    const [leaving, staying] = [0, 1].map((parity) => fibers.filter((_, index) => index % 2 === parity))
    for (const fiber of leaving) fiber.unsafeInterruptAsFork(FiberId.none)
    yield* Effect.forEach(leaving, Fiber.await, { discard: true })
    latch.open()
    if (!finishes) for (const fiber of staying) fiber.unsafeInterruptAsFork(FiberId.none)
    yield* Effect.forEach(staying, Fiber.await, { discard: true })
  })

const timeout = Timeout.make("1 day")
const paced = RateLimit.make({ algorithm: "leaky-bucket", limit: 1, per: "1 minute", maxWait: "100 days" })
const crowds = {
  "bare fibers, for comparison": [Effect.succeed((effect: unknown) => effect), true],
  "in flight under a timeout": [timeout, true],
  "queued for a permit": [Policy.make([timeout, ConcurrencyLimit.make({ limit: 10, queue: 100_000 })]), true],
  "waiting for a rate limit": [paced, false]
} as const

for (const [name, [stage, finishes]] of Object.entries(crowds)) {
  const inCrowdsOf = (size: number) => (count: number) =>
    Effect.runPromise(Effect.replicateEffect(crowd(size, stage as never, finishes), count / size))
  const micros = await race({ small: inCrowdsOf(10_000), large: inCrowdsOf(100_000) }, { count: 100_000, rounds: 3 })
  printRatio(`100,000 / 10,000 ${name}`, micros.large, micros.small)
}
