/** Traffic and backends for outcome tests. Run them inside `Simulation.run`. Times are milliseconds. */
import { Cause, Clock, Duration, Effect, Exit, Option, Random } from "effect"
import { millisOf } from "../../src/compat/clock.js"

export type Shape = "constant" | "exponential" | "log-normal"

/** A time with the given mean, from two uniform numbers in [0, 1). The log-normal has σ = 1, so its p99 is ten medians. */
export const draw = (shape: Shape, mean: number, u: number, v: number): number =>
  shape === "constant"
    ? mean
    : shape === "exponential"
      ? -mean * Math.log(1 - u)
      : mean * Math.exp(Math.sqrt(-2 * Math.log(1 - u)) * Math.cos(2 * Math.PI * v) - 0.5)

export const randomMillis = (shape: Shape, mean: number): Effect.Effect<number> =>
  shape === "log-normal"
    ? Effect.zipWith(Random.next, Random.next, (u, v) => draw(shape, mean, u, v))
    : Effect.map(Random.next, (u) => draw(shape, mean, u, 0))

export interface Backend {
  /** These two may be changed while it runs. */
  workers: number
  meanMillis: number
  /** Calls that have arrived, that hold a worker, and that wait for one. */
  readonly stats: { calls: number; busy: number; queued: number }
  readonly call: Effect.Effect<void>
}

/** A FIFO queue before a pool of workers. Like most real servers, it finishes work whose caller has left. */
export const fifoBackend = (options: { workers: number; meanMillis: number; shape?: Shape }): Backend => {
  const shape = options.shape ?? "exponential"
  /** When each worker is next free. Arrivals are served in order, so a call's end is known as it arrives. */
  let freeAt: Array<number> = []
  let spans: Array<{ start: number; end: number }> = []
  let calls = 0
  let clock: Clock.Clock | undefined
  const pending = () => (spans = spans.filter(({ end }) => end > (clock ? millisOf(clock) : 0)))
  const backend: Backend = {
    workers: options.workers,
    meanMillis: options.meanMillis,
    get stats() {
      const queued = pending().filter(({ start }) => start > millisOf(clock!)).length
      return { calls, busy: spans.length - queued, queued }
    },
    call: Effect.clockWith((current) =>
      Effect.flatMap(randomMillis(shape, backend.meanMillis), (millis) => {
        const now = millisOf((clock = current))
        if (freeAt.length !== backend.workers)
          freeAt = Array.from({ length: backend.workers }, (_, i) => freeAt[i] ?? 0)
        let worker = 0
        for (let i = 1; i < freeAt.length; i++) if (freeAt[i]! < freeAt[worker]!) worker = i
        const start = Math.max(now, freeAt[worker]!)
        const end = (freeAt[worker] = start + millis)
        if (++calls % 4096 === 0) pending()
        spans.push({ start, end })
        return Effect.sleep(Duration.millis(end - now))
      })
    )
  }
  return backend
}

export interface Result {
  /** The call's place in the order of arrival, from 0. */
  readonly index: number
  readonly startedAt: number
  readonly endedAt: number
  readonly latency: number
  /** `"ok"`, or the error's `_tag`, or `"failed"` for any other ending. */
  readonly outcome: string
}

const outcomeOf = (exit: Exit.Exit<unknown, unknown>): string =>
  Exit.isSuccess(exit)
    ? "ok"
    : ((Option.getOrUndefined(Cause.failureOption(exit.cause)) as { _tag?: string } | undefined)?._tag ?? "failed")

/** Poisson arrivals that come whether or not answers do. It yields every result, once all calls have ended. */
export const poissonLoad = <R>(
  options: { perSecond: number; forMillis: number },
  call: (index: number) => Effect.Effect<unknown, unknown, R>
): Effect.Effect<Array<Result>, never, R> =>
  Effect.gen(function* () {
    const clock = yield* Effect.clock
    const results: Array<Result> = []
    const gap = randomMillis("exponential", 1000 / options.perSecond)
    const endsAt = millisOf(clock) + options.forMillis
    const allEnded = Effect.unsafeMakeLatch()
    let total = Infinity
    let sent = 0
    while (true) {
      yield* Effect.sleep(Duration.millis(yield* gap))
      const startedAt = millisOf(clock)
      if (startedAt >= endsAt) break
      const index = sent++
      const fiber = yield* Effect.forkDaemon(call(index))
      fiber.addObserver((exit) => {
        const endedAt = millisOf(clock)
        results.push({ index, startedAt, endedAt, latency: endedAt - startedAt, outcome: outcomeOf(exit) })
        if (results.length === total) allEnded.unsafeOpen()
      })
    }
    total = sent
    if (results.length < total) yield* allEnded.await
    return results
  })

export const percentile = (values: ReadonlyArray<number>, fraction: number): number =>
  Float64Array.from(values).sort()[Math.min(values.length - 1, Math.floor(fraction * values.length))] ?? NaN

/** Figures for the calls that started in a span of time. Latencies are those of successes. */
export const summarize = (results: ReadonlyArray<Result>, fromMillis: number, toMillis: number) => {
  const calls = results.filter(({ startedAt }) => startedAt >= fromMillis && startedAt < toMillis)
  const latencies = calls.filter(({ outcome }) => outcome === "ok").map(({ latency }) => latency)
  return {
    calls: calls.length,
    okShare: latencies.length / calls.length,
    okPerSecond: (1000 * latencies.length) / (toMillis - fromMillis),
    p50: percentile(latencies, 0.5),
    p99: percentile(latencies, 0.99)
  }
}
