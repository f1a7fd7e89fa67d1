/**
 * Random stages for the model test. Each comes with a watcher, a stage that stands just inside it and notes any call
 * that it should not have let through.
 */
import { Effect } from "effect"
import {
  Auto,
  Backoff,
  Breaker,
  ConcurrencyLimit,
  DeadlineLimit,
  Hedge,
  LoadShed,
  Pacing,
  Policy,
  RateLimit,
  Resend,
  Retry,
  Throttle,
  Timeout,
  WaitingBreaker
} from "effect-resilience"

const watcher = (run) => Policy.stage({ name: "watcher", cooperative: true, run })

const watchPermits = (limitNow, perKey, fault) => {
  const held = new Map()
  return watcher((next, call) => {
    const key = perKey ? call.key : undefined
    const change = (permits) => held.set(key, (held.get(key) ?? 0) + permits).get(key)
    if (change(call.permits) > limitNow(call.now())) fault(`${held.get(key)} permits are in use, over the limit`)
    return Effect.ensuring(
      next(call),
      Effect.sync(() => change(-call.permits))
    )
  })
}

/** The most that each algorithm promises to admit in a span, given the highest limit that it has had. */
const mostInSpan = {
  "token-bucket": (limit, windows) => limit * (1 + windows),
  "leaky-bucket": (limit, windows) => 2 + limit * windows,
  "fixed-window": (limit, windows) => limit * (Math.ceil(windows) + 1),
  "sliding-window": (limit, windows) => limit * (Math.ceil(windows) + 1),
  "sliding-log": (limit, windows) => limit * (Math.floor(windows) + 1)
}

const watchRate = ({ algorithm, per }, history, fault) => {
  const admitted = []
  // A waiter wakes at the next whole millisecond, which brings it that much nearer to the call after it.
  const slackMillis = algorithm.endsWith("bucket") ? 1 : 1e-6
  return watcher((next, call) => {
    const now = call.now()
    admitted.unshift({ at: now, cost: call.cost, key: call.key })
    const limits = history.map(({ options }) => options.limit)
    const highest = Math.max(...limits)
    // A bucket owes at most its capacity, so lowering that forgives the debt above it.
    const cuts = algorithm.endsWith("bucket") ? limits.slice(1).map((limit, i) => Math.max(0, limits[i] - limit)) : []
    const forgiven = cuts.reduce((a, b) => a + b, 0)
    let sum = -forgiven
    for (const { at, cost } of admitted.filter(({ key }) => key === call.key)) {
      sum += cost
      const most = mostInSpan[algorithm](highest, (now - at + slackMillis) / per)
      if (sum > most) fault(`${algorithm} admitted ${sum} in ${now - at} ms, over ${most}`)
    }
    return next(call)
  })
}

const waitingOptions = (dice) => ({
  timeout: dice.pick(30, 60, 200),
  perKey: dice.pick(false, true),
  maxWaiting: dice.pick(undefined, 0, 2)
})

/** Each maker gives `options`, which draws a fresh set for the build and for every reload, `make`, and `watch`. `isChosen` marks a stage that repeats unmarked calls. */
export const makers = {
  timeout: (dice) => ({ options: () => dice.pick(0, 10, 30, 60, 200), make: Timeout.make, isTimeout: true }),
  adaptiveTimeout: (dice) => ({
    options: () => ({ base: dice.pick(10, 50) }),
    make: Timeout.adaptive,
    isTimeout: true
  }),
  retry: (dice) => ({
    options: () => ({
      times: dice.pick(0, 1, 3),
      backoff: dice.pick(Backoff.fixed(0), Backoff.fixed(10), Backoff.exponential({ base: 5, max: 40 })),
      while: dice.pick(undefined, () => true)
    }),
    make: Retry.make,
    isChosen: true
  }),
  hedge: (dice) => ({
    options: () => ({ after: dice.pick(0, 10, { percentile: 0.5, minimumCalls: 1 }), times: dice.pick(1, 2) }),
    make: Hedge.make,
    isChosen: true
  }),
  breaker: (dice) => ({
    options: () => ({ consecutiveFailures: dice.pick(1, 3), openFor: dice.pick(0, 20, 100), probes: dice.pick(1, 2) }),
    make: Breaker.make
  }),
  auto: (dice) => ({
    options: () => ({ ...waitingOptions(dice), rateLimit: dice.pick(undefined, { limit: 4, per: 20 }) }),
    make: Auto.make,
    isTimeout: true
  }),
  waitingBreaker: (dice) => ({ options: () => waitingOptions(dice), make: WaitingBreaker.make }),
  pacing: (dice) => ({ options: () => waitingOptions(dice), make: Pacing.make }),
  deadlineLimit: (dice) => ({ options: () => waitingOptions(dice), make: DeadlineLimit.make }),
  resend: (dice) => ({ options: () => ({ timeout: dice.pick(10, 60) }), make: Resend.make }),
  throttle: () => ({ options: () => ({ window: 1000 }), make: Throttle.make }),
  shed: () => ({ options: () => undefined, make: LoadShed.make }),
  own: (dice) => ({
    options: () => dice.pick(0, 10),
    make: (millis) =>
      Effect.succeed(Policy.stage({ name: "own", run: (next, call) => Effect.delay(next(call), millis) }))
  }),
  concurrency: (dice) => {
    const perKey = dice.pick(false, true)
    return {
      options: () => ({
        limit: dice.pick(2, 3, 4),
        queue: dice.pick(0, 2, 10),
        maxWait: dice.pick(undefined, 10, 50),
        newestFirst: dice.pick(false, true),
        perKey
      }),
      make: ConcurrencyLimit.make,
      // A call that was admitted in the instant of a reload may still have met the limit before it.
      watch: (history, fault) =>
        watchPermits(
          (now) =>
            Math.max(...history.filter((_, i) => (history[i + 1]?.at ?? now) >= now).map((h) => h.options.limit)),
          perKey,
          fault
        )
    }
  },
  adaptiveConcurrency: (dice) => ({
    options: () => ({ initialLimit: 2, maxLimit: 3, queue: dice.pick(undefined, 0, 4) }),
    make: ConcurrencyLimit.adaptive,
    watch: (_, fault) => watchPermits(() => 3, false, fault)
  }),
  rate: (dice) => {
    const fixed = { algorithm: dice.pick(...Object.keys(mostInSpan)), per: dice.pick(20, 100) }
    return {
      options: () => ({ ...fixed, limit: dice.pick(2, 4), maxWait: dice.pick(0, 30, 300) }),
      make: RateLimit.make,
      watch: (history, fault) => watchRate(fixed, history, fault)
    }
  }
}
