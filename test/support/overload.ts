/**
 * The overload scenarios that an adaptive limit must pass, and two ways to play them: through the real stage in a
 * simulation, and through its gate and rule alone on a bare event loop, which is quick enough for wide sweeps.
 */
import { Effect } from "effect"
import { ConcurrencyLimit, Policy, Priority, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { PrioritySemaphore, Ticket } from "../../src/stages/concurrency/semaphore.js"
import { MinHeap } from "../../src/lib/minHeap.js"
import { AdaptiveRegulator } from "../../src/stages/concurrency/adaptive/adaptiveLimit.js"
import { draw, fifoBackend, percentile, poissonLoad, type Shape } from "./load.js"

export interface Backend {
  readonly workers: number
  readonly meanMillis: number
}

export interface Scenario extends Backend {
  readonly shape: Shape
  readonly seed: number
  /** Offered load, as a multiple of the backend's first capacity. */
  readonly load: number
  readonly timeoutMillis?: number | undefined
  /** Whether every tenth call is critical. */
  readonly critical?: boolean
  readonly change?: Backend & { readonly atMillis: number }
  /** The span that is measured. */
  readonly fromMillis: number
  readonly toMillis: number
}

export interface Figures {
  /** Successes that end in the span, as a share of the backend's capacity. */
  readonly goodput: number
  /** The median latency of a success, queueing included, in mean service times. */
  readonly median: number
  /** The share of the workers' time that was used. Unlike `goodput` it is free of luck in service times. Core only. */
  readonly busy?: number
  readonly refused: number
  readonly criticalServed: number
  readonly calls: number
}

const capacityPerMilli = ({ meanMillis, workers }: Backend) => workers / meanMillis
const isCritical = (scenario: Scenario, index: number) => scenario.critical === true && index % 10 === 0

const tally = (scenario: Scenario) => {
  const latencies: Array<number> = []
  const counts = { calls: 0, refused: 0, critical: 0, criticalServed: 0 }
  const backend = scenario.change ?? scenario
  const isMeasured = (at: number) => at >= scenario.fromMillis && at < scenario.toMillis
  return {
    add: (index: number, startedAt: number, latency: number, outcome: string) => {
      if (outcome === "ok" && isMeasured(startedAt + latency)) latencies.push(latency)
      if (!isMeasured(startedAt)) return
      counts.calls++
      if (outcome === "Overloaded") counts.refused++
      if (isCritical(scenario, index)) counts.critical++
      if (isCritical(scenario, index) && outcome === "ok") counts.criticalServed++
    },
    figures: (): Figures => ({
      goodput: latencies.length / (capacityPerMilli(backend) * (scenario.toMillis - scenario.fromMillis)),
      median: percentile(latencies, 0.5) / backend.meanMillis,
      refused: counts.refused / counts.calls,
      criticalServed: counts.criticalServed / counts.critical,
      calls: counts.calls
    })
  }
}

export const playStage = (scenario: Scenario, limiter: Policy.Stage = ConcurrencyLimit.adaptive()) =>
  Simulation.run(
    Effect.gen(function* () {
      const { change, load, timeoutMillis, toMillis } = scenario
      const policy = yield* Policy.make([...(timeoutMillis ? [Timeout.make(timeoutMillis)] : []), limiter])
      const backend = fifoBackend(scenario)
      if (change) {
        const apply = Effect.sync(() =>
          Object.assign(backend, { workers: change.workers, meanMillis: change.meanMillis })
        )
        yield* Effect.fork(Effect.delay(apply, change.atMillis))
      }
      const normal = policy(backend.call)
      const critical = Priority.withLevel(normal, "critical")
      const results = yield* poissonLoad(
        { perSecond: 1000 * load * capacityPerMilli(scenario), forMillis: toMillis },
        (index) => (isCritical(scenario, index) ? critical : normal)
      )
      const { add, figures } = tally(scenario)
      for (const { index, latency, outcome, startedAt } of results) add(index, startedAt, latency, outcome)
      return figures()
    }),
    { seed: scenario.seed }
  )

const mulberry32 = (seed: number) => () => {
  let t = Math.imul((seed = (seed + 0x6d2b79f5) | 0) ^ (seed >>> 15), seed | 1)
  t ^= t + Math.imul(t ^ (t >>> 7), t | 61)
  return ((t ^ (t >>> 14)) >>> 0) / 2 ** 32
}

const DEFAULTS = {
  initialLimit: 4,
  minLimit: 2,
  maxLimit: 1000,
  thresholds: undefined,
  places: undefined,
  maxWaitMillis: undefined,
  standing: undefined,
  perKey: false,
  maxKeys: 1
}

export const playCore = (scenario: Scenario): Figures => {
  const { change, fromMillis, load, shape, timeoutMillis = Infinity, toMillis } = scenario
  const random = mulberry32(Math.imul(scenario.seed, 0x9e3779b1) + 1000 * scenario.workers + scenario.meanMillis)
  const regulator = new AdaptiveRegulator(DEFAULTS, () => {})
  const gate = new PrioritySemaphore(regulator)
  const { add, figures } = tally(scenario)
  const events = new MinHeap<{ rank: number; position: number; task: () => void }>()
  const at = (rank: number, task: () => void) => events.add({ rank, position: 0, task })
  const workers = new MinHeap<{ rank: number; position: number }>()
  let now = 0
  let busyMillis = 0
  let backend: Backend = { workers: 0, meanMillis: 0 }
  const becomes = (next: Backend) => {
    for (let count = backend.workers; count < next.workers; count++) workers.add({ rank: now, position: 0 })
    for (let count = backend.workers; count > next.workers; count--) workers.remove(workers.at(0)!)
    backend = next
  }
  becomes(scenario)
  if (change) at(change.atMillis, () => becomes(change))

  const arrive = (index: number) => {
    const arrivedAt = now
    const ticket = new Ticket(1, isCritical(scenario, index) ? 0 : 2, now + timeoutMillis)
    const decided = () => {
      if (ticket.state !== "admitted") return add(index, arrivedAt, 0, "Overloaded")
      const startedAt = now
      const round = regulator.rule.started(now, gate.inFlight)
      const worker = workers.at(0)!
      const endsAt = Math.max(now, worker.rank) + draw(shape, backend.meanMillis, random(), random())
      busyMillis += Math.max(0, Math.min(endsAt, toMillis) - Math.max(now, worker.rank, fromMillis))
      workers.rerank(worker, endsAt)
      at(Math.min(endsAt, ticket.deadlineAt), () => {
        regulator.rule.ended(round, startedAt, now, now === endsAt ? "good" : "bad")
        add(index, arrivedAt, now - arrivedAt, now === endsAt ? "ok" : "TimedOut")
        gate.leave(ticket, now)
      })
    }
    gate.enter(ticket, true, now)
    if (ticket.state === "waiting") {
      ticket.wake = decided
      at(Math.min(ticket.expiresAt, ticket.deadlineAt), () => gate.reject(ticket, "max-wait", now))
    } else decided()
    const nextAt = now + draw("exponential", 1 / (load * capacityPerMilli(scenario)), random(), 0)
    if (nextAt < toMillis) at(nextAt, () => arrive(index + 1))
  }
  arrive(0)
  for (let event = events.at(0); event !== undefined; event = events.at(0)) {
    events.remove(event)
    now = event.rank
    event.task()
  }
  return { ...figures(), busy: busyMillis / (backend.workers * (toMillis - fromMillis)) }
}
