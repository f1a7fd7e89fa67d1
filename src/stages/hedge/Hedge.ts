/**
 * A few calls take far longer than the rest for reasons that a second try would not meet: a pause, a cold cache, a busy
 * host. Hedging sends that second try while the first is still under way, and takes whichever succeeds first. The
 * budget and the handling of failures follow Finagle's backup requests.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { RatioSettings } from "../../lib/budget.js"
import { HedgeBudget } from "./budget.js"
import { type PercentileSettings, RecentPercentile } from "../../lib/percentile.js"
import { gauges } from "../../kernel/metrics.js"
import { type Check, checkOptions } from "../../kernel/options.js"
import { Race } from "./race.js"
import { reconfigurable } from "../../kernel/reconfigure.js"
import { makeReporter } from "../../kernel/reporter.js"
import * as Policy from "../../Policy.js"

export interface PercentileOptions {
  /** The share of recent calls that end before a hedge is due. Above 0 and below 1. */
  readonly percentile: number
  /** The shortest delay. 0 or more. Default: 0. */
  readonly min?: Duration.DurationInput | undefined
  /** The longest delay, which is also the delay until `minimumCalls` have ended. At least `min`. Default: infinite. */
  readonly max?: Duration.DurationInput | undefined
  /** How far back calls are recent. The last 200 always are. Above 0. Default: 1 minute. */
  readonly window?: Duration.DurationInput | undefined
  /** How many calls make a percentile. A whole number from 1 to 10,000. Default: 20. */
  readonly minimumCalls?: number | undefined
}

export interface BudgetOptions {
  /** Hedges for each call in the window. 0 or more. Default: 0.05. */
  readonly ratio?: number | undefined
  /** The floor, for callers too quiet to earn hedges. 0 or more. Default: 0.2. */
  readonly minPerSecond?: number | undefined
  /** How long calls and hedges are remembered. Above 0. Default: 30 seconds. */
  readonly window?: Duration.DurationInput | undefined
}

export interface Options {
  /** The delay before a hedge: a duration of 0 or more, or a percentile of recent calls. */
  readonly after: Duration.DurationInput | PercentileOptions
  /** The most hedges in one call, each a delay after the last. A whole number from 0 to 100. Default: 1. */
  readonly times?: number | undefined
  /** The stage's own budget, or `false` for none. Default: 5% of calls, and at least 6 hedges in 30 seconds. */
  readonly budget?: BudgetOptions | false | undefined
}

/** A call that the budget turned down asks again after each delay, and once it is very late, ever more rarely. */
const ASKING_GROWTH = 0.25

/**
 * Starts another attempt when a repeatable call is late. The first success wins, and the other attempts are interrupted.
 * It adds no error: if none succeeds, the caller gets the last real result.
 *
 * @example
 * Policy.make([Timeout.make("2 seconds"), Hedge.make({ after: { percentile: 0.95 } })])
 */
export const make = (options: Options): Effect.Effect<Policy.Policy> =>
  Effect.gen(function* () {
    let settings = settingsOf(options)
    let budget = settings.budget && new HedgeBudget(settings.budget)
    let latencies = settings.recent && new RecentPercentile(settings.recent)
    const reporter = yield* makeReporter("hedge")
    const showBudget = reporter.gauge(gauges.budget)

    /** Strictly above the percentile, or calls that all take the same time would all be hedged. */
    const delayMillisAt = (now: number): number => {
      const millis = Math.floor((latencies?.value(now) ?? Infinity) + 0.001) + 1
      return Math.min(settings.maxMillis, Math.max(settings.minMillis, millis))
    }

    const pay = (now: number, lateness: number): boolean => {
      if (budget === undefined) return true
      const isPaid = budget.withdraw(now, lateness)
      showBudget(budget.balance(now))
      return isPaid
    }

    const hedged = <A, E, R>(next: (call: Policy.Call) => Effect.Effect<A, E, R>, call: Policy.Call, at: number) => {
      const delayMillis = delayMillisAt(at)
      // First attempts are a fair sample. One that lost counts for as long as it ran, or the percentile would drift low.
      const race = new Race(next, call, ({ index, verdict }) => {
        const now = call.now()
        const isSample = index === 0 && (verdict === "success" || now - at >= delayMillis)
        if (isSample && !call.wasPausedSince(at)) latencies?.add(now, now - at)
      })

      let pausedMillis = 0
      const watch = (waitMillis: number, lateness: number): Effect.Effect<void, never, R> =>
        Effect.flatMap(race.wait(race.started > settings.times ? Infinity : waitMillis), () => {
          if (race.isOver) return Effect.void
          if (!race.mayGrow) return watch(Infinity, lateness)
          // A call is not late for time in which this process was paused.
          const lostMillis = call.state.time.pausedMillisSince(at) - pausedMillis
          pausedMillis += lostMillis
          const heldMillis = Math.max(Math.min(lostMillis, delayMillis), call.pushbackMillis())
          if (heldMillis > 0) return watch(heldMillis, lateness)
          if (!pay(call.now(), lateness)) {
            const delays = Math.max(1, lateness * ASKING_GROWTH)
            return watch(Math.max(1, delayMillis) * delays, lateness + delays)
          }
          reporter.emit(call, { _tag: "HedgeSent", attempt: call.attempt + race.started })
          return Effect.flatMap(race.start(), () => watch(delayMillis, 1))
        })

      const running = Effect.flatMap(race.start(), () => watch(delayMillis, 1))
      return Effect.matchCauseEffect(running, {
        onFailure: (cause) => Effect.zipRight(race.abandon(), Effect.failCause(cause)),
        onSuccess: () =>
          Effect.flatMap(race.finish(), ({ exit, index, verdict }) => {
            if (index > 0 && verdict === "success") {
              reporter.emit(call, { _tag: "HedgeWon", attempt: call.attempt + index })
            }
            return exit
          })
      })
    }

    const policy = Policy.stage({
      name: "hedge",
      cooperative: true,
      reporter,
      settings: () => describe(settings),
      state: (now) => {
        const delayMillis = delayMillisAt(now)
        return { delayMillis: delayMillis === Infinity ? undefined : delayMillis, budgetLeft: budget?.balance(now) }
      },
      run: (next, call) => {
        const now = call.now()
        if (budget !== undefined) {
          budget.deposit(now)
          showBudget(budget.balance(now))
        }
        return call.mayHedge && settings.times > 0 ? hedged(next, call, now) : next(call.withAttempt(call.attempt))
      }
    })

    return reconfigurable(policy, (changed: Options) => {
      const checked = settingsOf(changed)
      return () => {
        settings = checked
        if (checked.budget !== undefined) budget?.configure(checked.budget)
        if (checked.recent !== undefined) latencies?.configure(checked.recent)
        budget = checked.budget && (budget ?? new HedgeBudget(checked.budget))
        latencies = checked.recent && (latencies ?? new RecentPercentile(checked.recent))
      }
    })
  })

/** A fixed delay is one whose bounds are equal. */
interface Delay {
  readonly minMillis: number
  readonly maxMillis: number
  readonly recent: PercentileSettings | undefined
}

interface Settings extends Delay {
  readonly times: number
  readonly budget: RatioSettings | undefined
}

const describe = ({ budget, maxMillis, minMillis, recent, times }: Settings): Policy.Details => ({
  times,
  ...(recent === undefined
    ? { afterMillis: minMillis }
    : { percentile: recent.percentile, minMillis, maxMillis, windowMillis: recent.windowMillis }),
  budget: budget !== undefined,
  budgetRatio: budget?.ratio,
  budgetMinPerSecond: budget?.minPerSecond,
  budgetWindowMillis: budget?.windowMillis
})

const settingsOf = (options: Options): Settings => {
  const check = checkOptions("Hedge.make", options)
  const { after, budget = {}, times = 1 } = options
  return {
    ...delayOf(check, after),
    times: check.integer("times", times, { min: 0, max: 100 }),
    budget: budget === false ? undefined : budgetOf(check, budget)
  }
}

const delayOf = (check: Check, after: Options["after"]): Delay => {
  if (typeof after !== "object" || after === null || !("percentile" in after)) {
    const millis = check.millis("after", after)
    return { minMillis: millis, maxMillis: millis, recent: undefined }
  }
  const minMillis = check.millis("after.min", after.min ?? 0)
  return {
    minMillis,
    maxMillis: check.millis("after.max", after.max ?? Infinity, { min: minMillis, infinite: true }),
    recent: {
      percentile: check.number("after.percentile", after.percentile, { above: 0, below: 1 }),
      windowMillis: check.millis("after.window", after.window ?? "1 minute", { above: 0 }),
      minimumCalls: check.integer("after.minimumCalls", after.minimumCalls ?? 20, { min: 1, max: 10_000 }),
      keep: 200
    }
  }
}

const budgetOf = (check: Check, budget: BudgetOptions): RatioSettings =>
  typeof budget !== "object" || budget === null || Effect.isEffect(budget)
    ? check.refuse("budget", budget, "false, or plain options such as { ratio: 0.05 }")
    : {
        ratio: check.number("budget.ratio", budget.ratio ?? 0.05, { min: 0 }),
        minPerSecond: check.number("budget.minPerSecond", budget.minPerSecond ?? 0.2, { min: 0 }),
        windowMillis: check.millis("budget.window", budget.window ?? "30 seconds", { above: 0 })
      }
