/**
 * During an outage, a price list from a minute ago is usually better than an error. This stage keeps the last good
 * result of each call that names one, and gives it when the dependency fails or is refused. It is no cache: every call
 * still goes to the stages inside it.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import type { Call, SharedState } from "../../kernel/call.js"
import { afterwards, withExit } from "../../kernel/chain.js"
import { isRefusal, originOf } from "../../kernel/errors.js"
import { checkOf } from "../../kernel/options.js"
import { isScoped } from "../../kernel/scoped.js"
import { defectsOf, errorOf, isInterruption, payloadOf, unwrap, type Verdict } from "../../kernel/verdict.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { isReadOnce } from "./readOnce.js"
import { Results } from "./results.js"

type AnyExit = Exit.Exit<unknown, unknown>

export interface Options {
  // npm run docs comments these from descriptor
  /** The oldest result that is given. A duration above 0, or infinite. */
  readonly maxAge: Duration.DurationInput
  /**
   * The most results that are kept. The one stored longest ago is dropped first. A whole number from 1. Default: 1,000.
   */
  readonly maxEntries?: number | undefined
}

/**
 * Gives the last success with the same `cacheKey` and `key` when the stages inside it end in a transient error, a
 * timeout or a refusal. It adds no error. Put it first, so that the other stages see the failure.
 *
 * It keeps no result that holds a response, a stream or an iterator up to three levels deep, and none that was built on
 * a stale one or on a nested call whose retries gave up. Streams and scopes pass through. In shadow it keeps and counts
 * results, and serves none.
 *
 * @example
 * const policy = yield* Policy.make([Stale.make({ maxAge: "10 minutes" }), Auto.make({ timeout: "2 seconds" })])
 * const price = yield* policy.run(fetchPrice(id), { cacheKey: `price ${id}` })
 */
export const make = (options: Options): Effect.Effect<Policy.Policy> => descriptor.make(options)

/** The calls inside which a stale result was given. Their own results are not fresh, and so are not kept. */
const builtOnStale = new WeakSet<SharedState>()

/** @internal */
export const descriptor = Stage.define({
  name: "stale",
  constructorName: "Stale.make",
  meaning: "Gives a call with a cache key its last good result when the dependency fails or is refused.",
  options: {
    maxAge: Stage.duration({ above: 0, infinite: true, required: true }, "The oldest result that is given."),
    maxEntries: Stage.integer(
      { min: 1, default: 1000 },
      "The most results that are kept. The one stored longest ago is dropped first."
    )
  },
  events: {
    StaleWanted: Stage.event<{ readonly result: "served" | "missed" }>({
      counter: { name: "stale_total", description: "Failed or refused calls, by whether there was a stale result" },
      label: { name: "result", values: ["served", "missed"] },
      span: "resilience.stale"
    })
  },
  create: (stage) =>
    Effect.sync(() => {
      const { reporter } = stage
      const results = new Results(() => stage.settings)
      let hasWarned = false
      stage.onReload(() => results.trim())

      const keep = (call: Call, id: string, exit: AnyExit, askedAt: number): void => {
        // If a call inside the work gave up, the result may be made of its failure, such as the body of a 503.
        if (builtOnStale.has(call.state) || (exit._tag === "Success" && call.state.gaveUp)) return
        const payload = payloadOf(exit)
        const isUnfit =
          exit._tag === "Success" && (call.state.openResultOf(payload) !== undefined || isReadOnce(payload))
        if (isUnfit && !hasWarned) {
          hasWarned = true
          reporter.log("warning", "Stale keeps no result that can be read only once; read the body inside the work")
        }
        // An answer such as a 404 says that the earlier result no longer holds.
        if (isUnfit || exit._tag === "Failure") results.forget(id, askedAt)
        else results.store(id, payload, askedAt, call.now())
      }

      const serve = <A, E>(call: Call, id: string, exit: Exit.Exit<A, E>): Effect.Effect<A, E> => {
        const stale = results.find(id, call.now())
        reporter.emit(call, { _tag: "StaleWanted", result: stale === undefined ? "missed" : "served" })
        if (stale === undefined) return exit
        return Effect.map(call.discard(exit), () => {
          call.record.recordResult(Exit.succeed(stale.value), "success")
          for (const each of call.state.outwards()) builtOnStale.add(each)
          const { onStale } = call.facts
          if (call.state.policy.isShadow) return stale.value as A
          const told: unknown = onStale?.({ ageMillis: stale.ageMillis, cause: payloadOf(exit) })
          if (Predicate.isPromiseLike(told)) {
            told.then(undefined, (error) => reporter.log("error", `onStale failed: ${String(error)}`))
          }
          return stale.value as A
        })
      }

      return stage.policy({
        cooperative: true,
        state: (now) => ({ entries: results.countAt(now) }),
        run: (next, call) => {
          const id = idOf(call)
          if (id === undefined) return next(call)
          const askedAt = call.now()
          results.begin(id)
          const answered = withExit(next(call), (exit) => {
            if (isInterruption(exit) || defectsOf(exit).length > 0) return exit
            const verdict = call.verdict(exit)
            if (verdict === "success") keep(call, id, exit, askedAt)
            return isUnavailable(exit, verdict) ? serve(call, id, exit) : exit
          })
          return afterwards(answered, () => results.end(id))
        }
      })
    })
})

/** Whether the call got no answer. A refusal, or a timeout in a queue, has the verdict `ignore` and still counts. */
const isUnavailable = (exit: AnyExit, verdict: Verdict): boolean => {
  if (verdict !== "ignore") return verdict === "transient"
  const error = unwrap(errorOf(exit))
  return isRefusal(error) || originOf(error) !== undefined
}

/** The whole of each key goes in, since two keys with one digest would get each other's results. */
const idOf = (call: Call): string | undefined => {
  const { cacheKey } = call.facts
  if (cacheKey === undefined || isScoped(call)) return undefined
  if (!Predicate.isString(cacheKey)) checkOf(call.policy).refuse("cacheKey", cacheKey, "a string or undefined")
  return JSON.stringify([call.policy, call.key, cacheKey])
}
