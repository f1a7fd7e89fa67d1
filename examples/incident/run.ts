/**
 * One run of the incident: three fresh servers, the load, and a record of what happened.
 */
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Schedule from "effect/Schedule"
import type { Recording, Sample } from "./figures.js"
import type { Parameters } from "./parameters.js"
import type { Protection } from "./protection.js"
import { startBank, startRelay } from "./services.js"
import { makeUser } from "./user.js"

export interface Progress {
  readonly elapsedMillis: number
  readonly succeeded: number
  readonly failed: number
  readonly bankCalls: number
  readonly bankBacklog: number
}

export interface Observer {
  readonly onStarted?: (urls: Readonly<Record<"gateway" | "payments" | "bank", string>>) => Effect.Effect<void>
  /** Called about once a second, with totals so far. */
  readonly onProgress?: (progress: Progress) => Effect.Effect<void>
}

/** Requests before the clock starts, so that no run is charged for compiling the code. */
const WARM_UP_REQUESTS = 20

/** The servers have stopped by the time this ends, however it does. */
export const run = (
  parameters: Parameters,
  protection: Protection,
  observer: Observer = {}
): Effect.Effect<Recording> =>
  Effect.gen(function* () {
    const { durationMillis, patienceMillis, requestsPerSecond } = parameters
    let beganAt = Infinity
    const elapsed = () => performance.now() - beganAt

    const bank = yield* startBank(parameters, elapsed)
    const payments = yield* startRelay(yield* protection.guard("payments", parameters), bank.url)
    const gateway = yield* startRelay(yield* protection.guard("gateway", parameters), payments)
    yield* observer.onStarted?.({ gateway, payments, bank: bank.url }) ?? Effect.void

    const charge = yield* makeUser(gateway, patienceMillis)
    const warmUp = Effect.replicateEffect(charge("warm-up"), WARM_UP_REQUESTS, {
      concurrency: parameters.bank.connections
    })
    yield* charge("first")
    yield* warmUp
    const warmUpCalls = bank.calls.length
    beganAt = performance.now()

    const requests: Array<Sample> = []
    const report = Effect.flatMap(bank.backlog, (bankBacklog) => {
      const succeeded = requests.filter(({ ok }) => ok).length
      const totals = { succeeded, failed: requests.length - succeeded, bankCalls: bank.calls.length - warmUpCalls }
      return observer.onProgress?.({ elapsedMillis: elapsed(), bankBacklog, ...totals }) ?? Effect.void
    })
    yield* Effect.forkScoped(Effect.schedule(report, Schedule.fixed("1 second")))

    // Each request has its own instant, and its latency counts from then, so a slow system cannot slow its load.
    const users: Array<Fiber.Fiber<unknown>> = []
    for (let index = 0; index < (durationMillis * requestsPerSecond) / 1000; index++) {
      const sentAtMillis = (index * 1000) / requestsPerSecond
      if (sentAtMillis > elapsed()) yield* Effect.sleep(Math.ceil(sentAtMillis - elapsed()))
      const record = (ok: boolean) => requests.push({ sentAtMillis, latencyMillis: elapsed() - sentAtMillis, ok })
      users.push(yield* Effect.forkScoped(Effect.map(charge(String(index)), record)))
    }
    yield* Fiber.joinAll(users)
    return { requests, bankCalls: bank.calls.slice(warmUpCalls) }
  }).pipe(Effect.scoped)
