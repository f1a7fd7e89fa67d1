/**
 * Rejecting a request costs an overloaded dependency too, and a breaker can only send everything or nothing. A throttle
 * refuses a share of calls in the client, and sends just enough more than is accepted to notice a recovery. The rule
 * is from the chapter on overload in Google's SRE book.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import { Acceptance, type Ending } from "./acceptance.js"
import { KeyTable } from "../../lib/keyTable.js"
import { Throttled } from "../../Errors.js"
import { afterwards } from "../../kernel/chain.js"
import { makeDependencyOf } from "../../kernel/dependencies.js"
import { verdictForAllKeys } from "../../kernel/keyLimit.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { commonEvents } from "../../kernel/metrics.js"

export interface Options {
  // npm run docs comments these from descriptor
  /**
   * The calls sent for each one that is accepted. Lower is stricter, and recovers more slowly. A number from 1.
   * Default: 2.
   */
  readonly factor?: number | undefined
  /**
   * How many failures pass before any refusal, so that a short outage at start-up does not shut calls out for minutes.
   * A number from 0. Default: 5.
   */
  readonly grace?: number | undefined
  /** How long a call is remembered. It ages out in twentieths. A duration above 0. Default: 2 minutes. */
  readonly window?: Duration.DurationInput | undefined
  /** The largest share of calls that is refused. The rest notice a recovery. A number from 0 up to 1. Default: 0.99. */
  readonly maxRefusalRate?: number | undefined
  /** Whether each key is counted apart. Calls without one count together. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** The most keys that are remembered. A whole number from 1. Default: 10,000. */
  readonly maxKeys?: number | undefined
}

/**
 * Fails a call with `Throttled` with probability (requests − factor × accepts − grace) / (requests + 1). A call is
 * accepted if its verdict is `success`. Calls under way are not counted. A call whose verdict is `ignore` counts as
 * accepted while others are refused and none has failed lately, and otherwise not at all.
 *
 * @example
 * Policy.make([Retry.make({ times: 2 }), Throttle.make(), Timeout.make("1 second")])
 */
export const make = (options: Options = {}): Effect.Effect<Policy.Policy<Throttled>> => descriptor.make(options)

/** @internal */
export const descriptor = Stage.define({
  name: "throttle",
  constructorName: "Throttle.make",
  meaning: "Refuses a share of calls while the dependency rejects many.",
  options: {
    factor: Stage.number(
      { min: 1, default: 2 },
      "The calls sent for each one that is accepted. Lower is stricter, and recovers more slowly."
    ),
    grace: Stage.number(
      { min: 0, default: 5 },
      "How many failures pass before any refusal, so that a short outage at start-up does not shut calls out for minutes."
    ),
    window: Stage.duration(
      { above: 0, default: "2 minutes" },
      "How long a call is remembered. It ages out in twentieths."
    ),
    maxRefusalRate: Stage.number(
      { min: 0, max: 1, default: 0.99 },
      "The largest share of calls that is refused. The rest notice a recovery."
    ),
    perKey: Stage.boolean({ default: false }, "Whether each key is counted apart. Calls without one count together."),
    maxKeys: Stage.integer({ min: 1, default: 10_000 }, "The most keys that are remembered.")
  },
  refusals: [Throttled],
  events: { KeyEvicted: commonEvents.KeyEvicted },
  create: (stage) =>
    Effect.sync(() => {
      let lastSeenAt = 0
      const current = () => stage.settings
      const byKey = new KeyTable<Acceptance>({
        maxKeys: stage.settings.maxKeys,
        idleAt: (counts) => counts.idleAt,
        onEvict: (_, wasIdle) => {
          if (!wasIdle) stage.reporter.announce({ _tag: "KeyEvicted" })
        }
      })

      const dependencyOf = makeDependencyOf()
      const keyOf = (call: Policy.Call) => dependencyOf(call, stage.settings.perKey)
      const record = (call: Policy.Call, now: number, ending: Ending): void => {
        const known = byKey.peek(keyOf(call))
        const counts = known ?? new Acceptance(current)
        counts.record((lastSeenAt = now), ending)
        if (known === undefined) byKey.set(keyOf(call), counts, now)
      }
      const refusalRateOf = (key: string | undefined, now: number) => byKey.get(key)?.refusalRate(now) ?? 0

      stage.onReload(({ maxKeys }) => byKey.resize(maxKeys, lastSeenAt))
      return stage.policy<Throttled>({
        cooperative: true,
        state: (now) => (stage.settings.perKey ? { keys: byKey.size } : { refusalRate: refusalRateOf(undefined, now) }),
        run: <A, E, R>(next: (call: Policy.Call) => Effect.Effect<A, E, R>, call: Policy.Call) => {
          const now = call.now()
          const refusalRate = refusalRateOf(keyOf(call), now)
          // A request counts once it has ended. Otherwise a burst at a healthy dependency would look like rejections.
          const send = afterwards(next(call), (exit) =>
            call.whenReleased(exit, (own) => {
              const verdict = stage.settings.perKey ? own : verdictForAllKeys(call, exit, own)
              const endedAt = call.now()
              if (verdict !== "ignore") record(call, endedAt, verdict === "success" ? "accepted" : "failed")
              else if (refusalRate > 0) record(call, endedAt, "ignored")
            })
          )
          if (refusalRate === 0) return send
          return Effect.flatMap(Random.next, (draw): Effect.Effect<A, E | Throttled, R> => {
            if (draw >= refusalRate) return send
            record(call, now, "refused")
            return stage.reporter.refuse(call, Throttled, {})
          })
        }
      })
    })
})
