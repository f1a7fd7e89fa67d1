/**
 * A few calls take far longer than the rest for reasons that a second try would not meet: a pause, a cold cache, a busy
 * host. Hedging sends that second try while the first is still under way, and takes whichever succeeds first. The
 * budget and the handling of failures follow Finagle's backup requests.
 */
import * as Effect from "effect/Effect"
import { HedgeBudget } from "./budget.js"
import { KeyTable } from "../../lib/keyTable.js"
import { makeDependencyOf } from "../../kernel/dependencies.js"
import { Latencies } from "../../kernel/latencies.js"
import { gauges } from "../../kernel/metrics.js"
import { pushbackMillis } from "../../kernel/pushback.js"
import { race, type Trigger } from "./race.js"
import type * as Policy from "../../Policy.js"
import { describe, explain, hedgeOptions, type Options, type Settings, settingsOf } from "./options.js"
import * as Stage from "../../Stage.js"
import { hedgeEvents } from "./events.js"

export type { Options } from "./options.js"

/** A call that the budget refused asks again after one delay, or after this share of its lateness if that is longer. */
const ASKING_GROWTH = 0.25
/** Each origin has a budget of its own. */
const MAX_ORIGINS = 1000

/**
 * Starts another attempt when a repeatable call is late. The first success wins, and the other attempts are interrupted.
 * It adds no error: if none succeeds, the caller gets the last real result.
 *
 * The percentile is taken over first attempts. One that lost counts for as long as it ran, and a failure before the
 * delay is left out. A failure with no other attempt under way ends the call, since trying again is the job of `Retry`.
 *
 * @example
 * Policy.make([Timeout.make("2 seconds"), Hedge.make({ after: { percentile: 0.95 } })])
 */
export const make = (options: Options): Effect.Effect<Policy.Policy> => descriptor.make(options)

const create = (stage: Stage.Instance<Settings>) =>
  Effect.sync(() => {
    const { reporter } = stage
    let { settings } = stage
    const dependencyOf = makeDependencyOf()
    const budgets = new KeyTable<HedgeBudget>({ maxKeys: MAX_ORIGINS, idleAt: () => Infinity })
    const createBudget = () => new HedgeBudget(settings.budget!)
    /** Without a call, it is that of the first origin. */
    const budgetOf = (now: number, call?: Policy.Call) =>
      settings.budget && budgets.obtain(call && dependencyOf(call, false), now, createBudget)
    const balanceAt = (now: number) => budgetOf(now)?.balance(now)
    let latencies = settings.recent && new Latencies(settings.recent)
    const showBudget = reporter.gauge(gauges.budget, (now) => balanceAt(now) ?? 0)

    /** Strictly above the percentile, or calls that all take the same time would all be hedged. */
    const delayMillisAt = (now: number, call?: Policy.Call): number => {
      const millis = Math.floor((latencies?.value(now, call) ?? Infinity) + 0.001) + 1
      return Math.min(settings.maxMillis, Math.max(settings.minMillis, millis))
    }

    const pay = (call: Policy.Call, now: number, lateness: number): boolean => {
      const isPaid = budgetOf(now, call)?.withdraw(now, lateness) ?? true
      if (settings.budget !== undefined) showBudget(balanceAt(now)!)
      return isPaid
    }

    const triggerOf = (call: Policy.Call, at: number): Trigger => {
      const delayMillis = delayMillisAt(at, call)
      let pausedMillis = 0
      /** How many delays have passed since the newest attempt. */
      let lateness = 1
      return {
        firstWaitMillis: delayMillis,
        check: (attempts, now) => {
          if (attempts.views.length > settings.times) return Infinity
          // A call is not late for time in which this process was paused.
          const lostMillis = call.state.time.pausedMillisSince(at) - pausedMillis
          pausedMillis += lostMillis
          const heldMillis = Math.max(Math.min(lostMillis, delayMillis), pushbackMillis(call))
          if (heldMillis > 0) return heldMillis
          if (pay(call, now, lateness)) {
            attempts.add()
            lateness = 1
            return delayMillis
          }
          const delays = Math.max(1, lateness * ASKING_GROWTH)
          lateness += delays
          return Math.max(1, delayMillis) * delays
        },
        // Only first attempts are sampled. One that lost counts with the time it ran, or the percentile would drift low.
        ended: (_, index, verdict) => {
          const now = call.now()
          const isSample = index === 0 && (verdict === "success" || now - at >= delayMillis)
          if (isSample && !call.wasPausedSince(at)) latencies?.add(call, now, now - at)
        }
      }
    }

    stage.onReload((changed) => {
      settings = changed
      if (changed.budget !== undefined) for (const budget of budgets.values()) budget.configure(changed.budget)
      if (changed.recent !== undefined) latencies?.configure(changed.recent)
      latencies = changed.recent && (latencies ?? new Latencies(changed.recent))
    })

    return stage.policy({
      cooperative: true,
      eager: true,
      settings: () => describe(settings),
      state: (now) => {
        const delayMillis = delayMillisAt(now)
        return { delayMillis: delayMillis === Infinity ? undefined : delayMillis, budgetLeft: balanceAt(now) }
      },
      run: (next, call) => {
        const now = call.now()
        budgetOf(now, call)?.deposit(now)
        if (settings.budget !== undefined) showBudget(balanceAt(now)!)
        return call.mayHedge && settings.times > 0
          ? race(next, call, triggerOf(call, now), reporter)
          : next(call.withAttempt(call.attempt))
      }
    })
  })

/** @internal */
export const descriptor = Stage.define({
  name: "hedge",
  constructorName: "Hedge.make",
  meaning: "Starts another attempt when a call is late.",
  options: hedgeOptions,
  validate: settingsOf,
  events: hedgeEvents,
  explain,
  create
})
