/**
 * Rejecting a request costs an overloaded dependency too, and a breaker can only send everything or nothing. A throttle
 * refuses a share of calls in the client, and sends just enough more than is accepted to notice a recovery. The rule
 * is from the chapter on overload in Google's SRE book.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import { Acceptance, type AcceptanceSettings } from "./acceptance.js"
import { KeyTable } from "../../lib/keyTable.js"
import { Throttled } from "../../Errors.js"
import { afterwards } from "../../kernel/chain.js"
import { checkOptions } from "../../kernel/options.js"
import { reconfigurable } from "../../kernel/reconfigure.js"
import { makeReporter } from "../../kernel/reporter.js"
import * as Policy from "../../Policy.js"

export interface Options {
  /** How many calls are sent for each one that is accepted. Lower is stricter. At least 1. Default: 2. */
  readonly factor?: number | undefined
  /** How many failures pass before any call is refused, even with no accepts. 0 or more. Default: 5. */
  readonly grace?: number | undefined
  /** How long a call is remembered. Above 0. Default: 2 minutes. */
  readonly window?: Duration.DurationInput | undefined
  /** The largest share of calls that is refused. The rest notice a recovery. From 0 to 1. Default: 0.99. */
  readonly maxRefusalRate?: number | undefined
  /** Whether each key is counted apart. Calls without a key are counted together. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** How many keys are remembered. A whole number from 1. Default: 10,000. */
  readonly maxKeys?: number | undefined
}

/**
 * Fails a call with `Throttled` with probability (requests − factor × accepts − grace) / (requests + 1). A call is
 * accepted if its verdict is `success`. Calls under way and calls whose verdict is `ignore` are not counted.
 *
 * @example
 * Policy.make([Retry.make({ times: 2 }), Throttle.make(), Timeout.make("1 second")])
 */
export const make = (options: Options = {}): Effect.Effect<Policy.Policy<Throttled>> =>
  Effect.gen(function* () {
    let settings = settingsOf(options)
    let lastSeenAt = 0
    const reporter = yield* makeReporter("throttle")
    const current = () => settings
    const common = new Acceptance(current)
    const byKey = new KeyTable<Acceptance>({
      maxKeys: settings.maxKeys,
      idleAt: (counts) => counts.idleAt,
      onEvict: (_, wasIdle) => {
        if (!wasIdle) reporter.announce({ _tag: "KeyEvicted" })
      }
    })

    const record = ({ key }: Policy.Call, now: number, wasAccepted: boolean): void => {
      if (key === undefined || !settings.perKey) return common.record(now, wasAccepted)
      const known = byKey.peek(key)
      const counts = known ?? new Acceptance(current)
      counts.record((lastSeenAt = now), wasAccepted)
      if (known === undefined) byKey.set(key, counts, now)
    }

    const policy = Policy.stage<Throttled>({
      name: "throttle",
      cooperative: true,
      reporter,
      settings: () => ({ ...settings }),
      state: (now) => (settings.perKey ? { keys: byKey.size } : { refusalRate: common.refusalRate(now) }),
      run: <A, E, R>(next: (call: Policy.Call) => Effect.Effect<A, E, R>, call: Policy.Call) => {
        const now = call.now()
        const counts = call.key === undefined || !settings.perKey ? common : byKey.get(call.key)
        const refusalRate = counts?.refusalRate(now) ?? 0
        // A request counts once it has ended. Otherwise a burst at a healthy dependency would look like rejections.
        const send = afterwards(next(call), (exit) => {
          const verdict = call.verdict(exit)
          if (verdict !== "ignore") record(call, call.now(), verdict === "success")
        })
        if (refusalRate === 0) return send
        return Effect.flatMap(Random.next, (draw): Effect.Effect<A, E | Throttled, R> => {
          if (draw >= refusalRate) return send
          record(call, now, false)
          return reporter.refuse(call, Throttled, {})
        })
      }
    })

    return reconfigurable(policy, (changed: Options) => {
      const checked = settingsOf(changed)
      return () => {
        settings = checked
        byKey.resize(checked.maxKeys, lastSeenAt)
      }
    })
  })

interface Settings extends AcceptanceSettings {
  readonly perKey: boolean
  readonly maxKeys: number
}

const settingsOf = (options: Options): Settings => {
  const check = checkOptions("Throttle.make", options)
  return {
    factor: check.number("factor", options.factor ?? 2, { min: 1 }),
    grace: check.number("grace", options.grace ?? 5, { min: 0 }),
    windowMillis: check.millis("window", options.window ?? "2 minutes", { above: 0 }),
    maxRefusalRate: check.number("maxRefusalRate", options.maxRefusalRate ?? 0.99, { min: 0, max: 1 }),
    perKey: check.oneOf("perKey", options.perKey ?? false, [true, false]),
    maxKeys: check.integer("maxKeys", options.maxKeys ?? 10_000, { min: 1 })
  }
}
