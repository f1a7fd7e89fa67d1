/**
 * The options that every concurrency limit has, and their checks.
 */
import type * as Duration from "effect/Duration"
import type { Details } from "../../kernel/chain.js"
import type { Check } from "../../kernel/options.js"

/** How a queue that has stopped emptying is served. */
export interface NewestFirst {
  /** How long the queue must go without emptying before it is served newest first. 0 or more. Default: 100 ms. */
  readonly after?: Duration.DurationInput | undefined
  /** The longest wait from then on. Above 0. Default: 20 ms. */
  readonly maxWait?: Duration.DurationInput | undefined
}

export interface QueueOptions {
  readonly queue?: number | undefined
  readonly maxWait?: Duration.DurationInput | undefined
  readonly newestFirst?: boolean | NewestFirst | undefined
  readonly perKey?: boolean | undefined
  readonly maxKeys?: number | undefined
}

/** `undefined` stands for an option that was left out, where the default depends on the kind of limit. */
export interface QueueSettings {
  readonly places: number | undefined
  readonly maxWaitMillis: number | undefined
  readonly standing: { readonly afterMillis: number; readonly waitMillis: number } | false | undefined
  readonly perKey: boolean
  readonly maxKeys: number
}

const checkStanding = (check: Check, option: QueueOptions["newestFirst"]): QueueSettings["standing"] => {
  if (option === undefined || option === false) return option
  if (option !== true && (typeof option !== "object" || option === null)) {
    return check.refuse("newestFirst", option, "true, false or { after, maxWait }")
  }
  const { after = 100, maxWait = 20 } = option === true ? {} : option
  return {
    afterMillis: check.millis("newestFirst.after", after),
    waitMillis: check.millis("newestFirst.maxWait", maxWait, { above: 0, infinite: true })
  }
}

export const checkQueueOptions = (check: Check, options: QueueOptions): QueueSettings => {
  const { maxKeys = 100_000, maxWait, newestFirst, perKey = false, queue } = options
  return {
    places: queue === undefined ? undefined : check.integer("queue", queue, { min: 0, infinite: true }),
    maxWaitMillis: maxWait === undefined ? undefined : check.millis("maxWait", maxWait, { min: 0, infinite: true }),
    standing: checkStanding(check, newestFirst),
    perKey: check.oneOf("perKey", perKey, [true, false]),
    maxKeys: check.integer("maxKeys", maxKeys, { min: 1 })
  }
}

export const describeQueue = ({ maxKeys, maxWaitMillis, perKey, places, standing }: QueueSettings): Details => ({
  queue: places,
  maxWaitMillis,
  ...(standing ? { newestFirstAfterMillis: standing.afterMillis, newestFirstMaxWaitMillis: standing.waitMillis } : {}),
  perKey,
  ...(perKey ? { maxKeys } : {})
})
