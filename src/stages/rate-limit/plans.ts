/**
 * The limits that `forKey` gives each key. Effect's `Cache` does not serve here: its look-up runs in the first caller's
 * fiber, so that caller's deadline would end it for all the others.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Runtime from "effect/Runtime"
import { NO_CONTEXT, withContext } from "../../kernel/context.js"
import type { Reporter } from "../../kernel/reporter.js"
import { type AnyFiber, timeOf } from "../../kernel/time.js"
import { KeyTable } from "../../lib/keyTable.js"
import type { Limits } from "./algorithms/limits.js"
import { limitsOfPlan, type Settings } from "./settings.js"

/** A key's own limits. `undefined` stands for the limiter's. */
export type KeyLimits = Limits | undefined

const LOOKUP_TIMEOUT_MILLIS = 10_000
/** How long a call waits for a look-up when the key's last plan is known. */
const REFRESH_WAIT_MILLIS = 1000
const RETRY_AFTER_MILLIS = 1000
const LOG_EVERY_MILLIS = 60_000
const MOST_LOOKUPS = 10_000
/** Past this many different plans, equal ones may not share their `Limits`, which only costs memory. */
const MOST_SHARED_PLANS = 1000

interface Entry {
  limits: KeyLimits
  expiresAt: number
  /** Until when calls wait for the look-up that is under way. */
  waitUntil: number
  /** Set while a look-up is under way. */
  listeners: Set<() => void> | undefined
}

/** Its rejection is handled at once, since the look-up may be dropped before it runs. */
const fromPromise = (answer: PromiseLike<unknown>): Effect.Effect<unknown, unknown> => {
  const settled = answer.then(Effect.succeed, Effect.fail)
  return Effect.flatten(Effect.promise<Effect.Effect<unknown, unknown>>(() => settled))
}

export class Plans {
  #settings!: Settings
  #entries!: KeyTable<Entry>
  #byObject!: WeakMap<object, Limits>
  readonly #byRules = new KeyTable<Limits>({ maxKeys: MOST_SHARED_PLANS, idleAt: () => Infinity })
  #lookups = 0
  #logAt = -Infinity

  constructor(
    settings: Settings,
    private readonly reporter: Reporter,
    /** Look-ups run with the services that the stage was built with. */
    private readonly runtime: Runtime.Runtime<never>
  ) {
    this.change(settings)
  }

  change(settings: Settings): void {
    this.#settings = settings
    this.#byObject = new WeakMap()
    this.#entries ??= new KeyTable({ maxKeys: settings.maxKeys, idleAt: ({ expiresAt }) => expiresAt })
    for (const entry of this.#entries.values()) entry.expiresAt = -Infinity
    this.#entries.resize(settings.maxKeys, 0)
  }

  /** Has the key's next call look its plan up again. */
  refresh(key: string | undefined): void {
    const entry = key === undefined ? undefined : this.#entries.peek(key)
    if (entry !== undefined) entry.expiresAt = -Infinity
  }

  appliesTo(key: string | undefined): key is string {
    return this.#settings.forKey !== undefined && key !== undefined && this.#settings.perKey
  }

  /** The key's limits, or a wait of at most `patienceMillis` for them. It never fails. */
  limitsOf(fiber: AnyFiber, key: string, patienceMillis: number): KeyLimits | Effect.Effect<KeyLimits> {
    const time = timeOf(fiber)
    const now = time.now()
    let entry = this.#entries.get(key)
    if (entry === undefined || entry.expiresAt <= now) {
      let found: unknown
      try {
        const answer = this.#settings.forKey!(key)
        found = Predicate.isPromiseLike(answer) ? fromPromise(answer) : answer
        if (!Effect.isEffect(found)) {
          if (entry !== undefined) this.#entries.delete(key)
          return this.#limitsOfPlan(found)
        }
      } catch (error) {
        found = Effect.die(error)
      }
      entry = this.#lookUp(fiber, key, found as Effect.Effect<unknown, unknown>, entry)
    }
    const { listeners, waitUntil } = entry
    const waitMillis = Math.min(waitUntil - now, patienceMillis)
    if (listeners === undefined || waitMillis <= 0) return entry.limits
    return Effect.async((resume) => {
      if (entry.listeners !== listeners) return resume(Effect.succeed(entry.limits))
      const leave = () => {
        listeners.delete(wake)
        cancel()
      }
      const wake = () => {
        leave()
        resume(Effect.succeed(entry.limits))
      }
      const cancel = time.setTimer(fiber, waitMillis, wake)
      listeners.add(wake)
      return Effect.sync(leave)
    })
  }

  #lookUp(fiber: AnyFiber, key: string, lookup: Effect.Effect<unknown, unknown>, last: Entry | undefined): Entry {
    const time = timeOf(fiber)
    const startedAt = time.now()
    const listeners = new Set<() => void>()
    const waitMillis = last === undefined ? Infinity : REFRESH_WAIT_MILLIS
    const entry: Entry = { limits: last?.limits, expiresAt: Infinity, waitUntil: startedAt + waitMillis, listeners }
    this.#entries.set(key, entry, startedAt)
    const end = (keepMillis: number) => {
      this.#lookups--
      // One that was expired meanwhile may hold an outdated answer.
      entry.expiresAt = Math.min(entry.expiresAt, time.now() + keepMillis)
      entry.listeners = undefined
      for (const listener of listeners) listener()
    }
    const bounded =
      ++this.#lookups > MOST_LOOKUPS
        ? Effect.fail(`${MOST_LOOKUPS} look-ups are already under way`)
        : Effect.timeout(Effect.disconnect(lookup), LOOKUP_TIMEOUT_MILLIS)
    const whole = Effect.matchCause(
      Effect.map(bounded, (plan) => this.#limitsOfPlan(plan)),
      {
        onSuccess: (limits) => {
          entry.limits = limits
          end(this.#settings.forKeyTtlMillis)
        },
        onFailure: (cause) => {
          this.#logFailure(cause, time.now())
          end(RETRY_AFTER_MILLIS)
        }
      }
    )
    Runtime.runFork(this.runtime)(withContext(Effect.interruptible(Effect.withClock(whole, time.clock)), NO_CONTEXT))
    return entry
  }

  #limitsOfPlan(plan: unknown): KeyLimits {
    if (plan === undefined) return undefined
    const known = this.#byObject.get(plan as object)
    if (known !== undefined) return known
    const made = limitsOfPlan(plan, this.#settings)
    const id = JSON.stringify(made.rules)
    const limits = this.#byRules.get(id) ?? made
    this.#byRules.set(id, limits, 0)
    this.#byObject.set(plan as object, limits)
    return limits
  }

  #logFailure(cause: Cause.Cause<unknown>, now: number): void {
    if (now < this.#logAt) return
    this.#logAt = now + LOG_EVERY_MILLIS
    const [reason] = Cause.pretty(cause).split("\n")
    this.reporter.log("warning", `forKey failed, so a key keeps its last plan or gets the default limits (${reason})`)
  }
}
