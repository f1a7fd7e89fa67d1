/**
 * A few calls take far longer than the rest for reasons that a second try would not meet: a pause, a cold cache, a busy
 * host. Hedging sends that second try while the first is still under way, and takes whichever succeeds first. The
 * budget and the handling of failures follow Finagle's backup requests.
 */
import * as Effect from "effect/Effect"
import { HedgeBudget } from "./budget.js"
import { MAX_BUDGETS, type RatioSettings } from "../../lib/budget.js"
import { PerOrigin } from "../../kernel/dependencies.js"
import { makeLatencies } from "../../kernel/latencies.js"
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

const makeBudgets = (settings: RatioSettings) =>
  new PerOrigin(MAX_BUDGETS, settings, (current) => new HedgeBudget(current))

const create = (stage: Stage.Instance<Settings>) =>
  Effect.sync(() => {
    const { reporter } = stage
    let { settings } = stage
    let budgets = settings.budget && makeBudgets(settings.budget)
    let latencies = settings.recent && makeLatencies(settings.recent)
    const budgetOf = (call?: Policy.Call) => settings.budget && budgets!.of(call)
    const balanceAt = (now: number) => budgetOf()?.balance(now)
    const showBudget = reporter.gauge(gauges.budget, (now) => balanceAt(now) ?? 0)

    /** Strictly above the percentile, or calls that all take the same time would all be hedged. */
    const delayMillisAt = (now: number, call?: Policy.Call): number => {
      const millis = Math.floor((latencies?.of(call).value(now) ?? Infinity) + 0.001) + 1
      return Math.min(settings.maxMillis, Math.max(settings.minMillis, millis))
    }

    const pay = (call: Policy.Call, now: number, lateness: number): boolean => {
      const isPaid = budgetOf(call)?.withdraw(now, lateness) ?? true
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
          if (isSample && !call.wasPausedSince(at)) latencies?.of(call).add(now, now - at)
        }
      }
    }

    stage.onReload((changed) => {
      settings = changed
      if (changed.budget !== undefined) (budgets ??= makeBudgets(changed.budget)).configure(changed.budget)
      if (changed.recent !== undefined) latencies?.configure(changed.recent)
      latencies = changed.recent && (latencies ?? makeLatencies(changed.recent))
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
        budgetOf(call)?.deposit(now)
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
