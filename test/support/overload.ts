/**
 * Workloads for an adaptive limit, and two ways to play one: through the real stage in a simulation, and through its
 * semaphore and rule alone on a bare event loop, which is quick enough for wide sweeps.
 */
import { Clock, Duration, Effect } from "effect"
import { ConcurrencyLimit, Policy, Priority, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { MinHeap } from "../../src/lib/minHeap.js"
import { AdaptiveLimitSource } from "../../src/stages/concurrency/adaptive/adaptiveLimit.js"
import { adaptiveSettingsOf } from "../../src/stages/concurrency/adaptive/options.js"
import { Ticket } from "../../src/lib/gate.js"
import { PrioritySemaphore } from "../../src/stages/concurrency/semaphore.js"
import { draw, percentile, type Shape } from "./load.js"
import { nanosOf } from "../../src/compat/clock.js"

/** It finishes work whose caller has left. */
export interface Backend {
  readonly workers: number
  readonly meanMillis: number
  /** What happens to calls beyond `workers`: they queue (the default), fail at once, or slow every call down. */
  readonly excess?: "queued" | "shed" | "shared"
  /** The share of calls that take a hundredth of `meanMillis`. */
  readonly quickShare?: number
  /** The share of calls that a cache answers, without a worker. */
  readonly cachedShare?: number
  /** The share of calls that fail at any load. */
  readonly errorRate?: number
  /** The share of calls that take no worker, and are not answered while calls still arrive. */
  readonly hungShare?: number
}

export interface Scenario extends Backend {
  readonly shape: Shape
  readonly seed: number
  /** Offered load, as a multiple of the backend's first capacity. Arrivals are Poisson. */
  readonly load: number
  /** Calls that arrive together. */
  readonly batch?: number
  /** Clients, each with its own limit and an equal part of the load. The last one starts at `lastJoinsAtMillis`. */
  readonly clients?: number
  readonly lastJoinsAtMillis?: number
  /** How far each client's clock is ahead of the one before, in `playCore`. */
  readonly skewMillis?: number
  readonly timeoutMillis?: number | undefined
  /** Whether callers time out by leaving, of which the policy learns nothing. */
  readonly callersLeave?: boolean
  /** Whether every tenth call is critical. */
  readonly critical?: boolean
  readonly change?: Partial<Backend> & { readonly atMillis: number }
  /** The span that is measured. */
  readonly fromMillis: number
  readonly toMillis: number
}

export interface Figures {
  /** Successes that end in the span, as a share of the backend's capacity. */
  readonly goodput: number
  /** The median latency of a success, queueing included, in mean service times. */
  readonly median: number
  /** The successes of the last client, over those of the average one. */
  readonly lastShare: number
  /** The share of calls that were never sent. */
  readonly refused: number
  /** The share of the calls sent that failed. */
  readonly failed: number
  readonly criticalServed: number
}

interface Arrival {
  readonly at: number
  readonly client: number
  readonly isCritical: boolean
}

type Outcome = "ok" | "failed" | "refused"

const serviceMillis = ({ meanMillis, quickShare = 0 }: Backend) => meanMillis * (1 - 0.99 * quickShare)
const capacityPerMilli = (backend: Backend) =>
  backend.workers / serviceMillis(backend) / (1 - (backend.cachedShare ?? 0))

const mulberry32 = (seed: number) => () => {
  let t = Math.imul((seed = (seed + 0x6d2b79f5) | 0) ^ (seed >>> 15), seed | 1)
  t ^= t + Math.imul(t ^ (t >>> 7), t | 61)
  return ((t ^ (t >>> 14)) >>> 0) / 2 ** 32
}

const randomOf = ({ meanMillis, seed, workers }: Scenario, stream: number) =>
  mulberry32(Math.imul(2 * seed + stream, 0x9e3779b1) + 1000 * workers + meanMillis)

function* arrivalsOf(scenario: Scenario): Generator<Arrival, undefined> {
  const { batch = 1, clients = 1, critical = false, lastJoinsAtMillis = 0, load, toMillis } = scenario
  const random = randomOf(scenario, 0)
  const gapMillis = batch / (load * capacityPerMilli(scenario))
  for (let at = 0, index = 0; at < toMillis; at += draw("exponential", gapMillis, random(), 0)) {
    const client = Math.floor(random() * clients)
    if (client === clients - 1 && at < lastJoinsAtMillis) continue
    for (let each = 0; each < batch; each++) yield { at, client, isCritical: critical && index++ % 10 === 0 }
  }
}

/** Calls are served in order, so when one ends, and how, is known as it arrives. */
const serverOf = (scenario: Scenario) => {
  const random = randomOf(scenario, 1)
  const changed = { ...scenario, ...scenario.change }
  /** When each busy worker is next free. */
  const busy = new MinHeap<{ rank: number; position: number }>()
  let busyCount = 0
  const takeFirst = () => {
    const first = busy.at(0)!
    busy.remove(first)
    busyCount--
    return first.rank
  }
  return (now: number): { endsAt: number; isOk: boolean } => {
    const backend = now >= (scenario.change?.atMillis ?? Infinity) ? changed : scenario
    const { cachedShare = 0, errorRate = 0, excess = "queued", meanMillis, quickShare = 0, workers } = backend
    if (backend.hungShare && random() < backend.hungShare) return { endsAt: now + scenario.toMillis, isOk: false }
    if (random() < cachedShare) return { endsAt: now + meanMillis / 100, isOk: true }
    while (busyCount > 0 && busy.at(0)!.rank <= now) takeFirst()
    if (excess === "shed" && busyCount >= workers) return { endsAt: now + meanMillis / 100, isOk: false }
    let startsAt = now
    while (excess === "queued" && busyCount >= workers) startsAt = takeFirst()
    const millis = draw(scenario.shape, random() < quickShare ? meanMillis / 100 : meanMillis, random(), random())
    const endsAt = startsAt + millis * Math.max(1, ++busyCount / workers)
    busy.add({ rank: endsAt, position: 0 })
    return { endsAt, isOk: random() >= errorRate }
  }
}

const tally = (scenario: Scenario) => {
  const { clients = 1, fromMillis, toMillis } = scenario
  const backend = { ...scenario, ...scenario.change }
  const latencies: Array<number> = []
  const counts = { ok: 0, failed: 0, refused: 0, critical: 0, criticalServed: 0, last: 0 }
  const isMeasured = (at: number) => at >= fromMillis && at < toMillis
  return {
    add: ({ at, client, isCritical }: Arrival, now: number, outcome: Outcome) => {
      if (outcome === "ok" && isMeasured(now)) {
        latencies.push(now - at)
        if (client === clients - 1) counts.last++
      }
      if (!isMeasured(at)) return
      counts[outcome]++
      if (isCritical) counts.critical++
      if (isCritical && outcome === "ok") counts.criticalServed++
    },
    figures: (): Figures => ({
      goodput: latencies.length / (capacityPerMilli(backend) * (toMillis - fromMillis)),
      median: percentile(latencies, 0.5) / serviceMillis(backend),
      lastShare: (clients * counts.last) / latencies.length,
      refused: counts.refused / (counts.ok + counts.failed + counts.refused),
      failed: counts.failed / (counts.ok + counts.failed),
      criticalServed: counts.criticalServed / counts.critical
    })
  }
}

export const playStage = (scenario: Scenario, limiter: Policy.Stage = ConcurrencyLimit.adaptive()) =>
  Simulation.run(
    Effect.gen(function* () {
      const { callersLeave = false, clients = 1, timeoutMillis } = scenario
      const stages = timeoutMillis && !callersLeave ? [Timeout.make(timeoutMillis), limiter] : [limiter]
      const policies = yield* Effect.replicateEffect(Policy.make(stages), clients)
      const clock = yield* Clock.clockWith(Effect.succeed)
      const now = () => Number(nanosOf(clock)) / 1e6
      const sleepUntil = (at: number) => Effect.sleep(Duration.millis(at - now()))
      const serve = serverOf(scenario)
      const { add, figures } = tally(scenario)
      const call = (arrival: Arrival) => {
        let outcome: Outcome = "refused"
        const work = Effect.suspend(() => {
          const { endsAt, isOk } = serve(now())
          outcome = "failed"
          return Effect.zipRight(sleepUntil(endsAt), isOk ? Effect.void : Effect.fail({ transient: true }))
        })
        const guarded = Priority.withLevel(policies[arrival.client]!(work), arrival.isCritical ? "critical" : "normal")
        return Effect.match(callersLeave ? Effect.timeout(guarded, timeoutMillis!) : guarded, {
          onSuccess: () => add(arrival, now(), "ok"),
          onFailure: () => add(arrival, now(), outcome)
        })
      }
      yield* Effect.awaitAllChildren(
        Effect.forEach(arrivalsOf(scenario), (arrival) =>
          Effect.flatMap(
            Effect.suspend(() => sleepUntil(arrival.at)),
            () => Effect.fork(call(arrival))
          )
        )
      )
      return figures()
    }),
    { seed: scenario.seed }
  )

const DEFAULTS = adaptiveSettingsOf({ perKey: false, maxKeys: 1 })

export const playCore = (scenario: Scenario): Figures => {
  const { callersLeave = false, clients = 1, skewMillis = 0, timeoutMillis = Infinity } = scenario
  const semaphores = Array.from(
    { length: clients },
    () => new PrioritySemaphore(new AdaptiveLimitSource(DEFAULTS, () => {}))
  )
  const serve = serverOf(scenario)
  const { add, figures } = tally(scenario)
  const events = new MinHeap<{ rank: number; position: number; task: () => void }>()
  const at = (rank: number, task: () => void) => events.add({ rank, position: 0, task })
  let now = 0
  const runUntil = (until: number) => {
    for (let event = events.at(0); event !== undefined && event.rank <= until; event = events.at(0)) {
      events.remove(event)
      now = event.rank
      event.task()
    }
    now = until
  }

  for (const arrival of arrivalsOf(scenario)) {
    runUntil(arrival.at)
    const semaphore = semaphores[arrival.client]!
    const regulator = semaphore.settings
    const skew = arrival.client * skewMillis
    const deadlineAt = now + timeoutMillis
    const ticket = new Ticket(1, arrival.isCritical ? 0 : 2, deadlineAt + skew)
    const decided = () => {
      if (ticket.state !== "admitted") return add(arrival, now, "refused")
      const report = regulator.started(now + skew, semaphore.inFlight, ticket)
      const { endsAt, isOk } = serve(now)
      at(Math.min(endsAt, deadlineAt), () => {
        const isCut = now < endsAt
        report(now + skew, isCut && callersLeave ? "ignored" : isOk && !isCut ? "good" : "bad")
        add(arrival, now, isOk && !isCut ? "ok" : "failed")
        semaphore.gate.leave(ticket, now + skew)
        regulator.changed(semaphore)
      })
    }
    semaphore.enter(ticket, true, now + skew)
    regulator.changed(semaphore)
    if (ticket.state === "waiting") {
      ticket.wake = decided
      at(Math.min(ticket.expiresAt - skew, deadlineAt), () => {
        if (ticket.state === "waiting") semaphore.gate.leave(ticket, now + skew, "max-wait")
      })
    } else decided()
  }
  runUntil(Infinity)
  return figures()
}
