/**
 * The options that every concurrency limit has.
 */
import type * as Duration from "effect/Duration"
import type { Details } from "../../kernel/chain.js"
import * as Stage from "../../Stage.js"

/** How a queue that has stopped emptying is served. */
export interface NewestFirst {
  // npm run docs comments these from newestFirstOptions
  /** How long the queue must go without emptying to be served newest first. A duration from 0. Default: 100 ms. */
  readonly after?: Duration.DurationInput | undefined
  /** The longest wait from then on. A duration above 0, or infinite. Default: 20 ms. */
  readonly maxWait?: Duration.DurationInput | undefined
}

/** `undefined` stands for an option that was left out, where the default depends on the kind of limit. */
export interface QueueSettings {
  readonly places: number | undefined
  readonly maxWaitMillis: number | undefined
  readonly standing: { readonly afterMillis: number; readonly waitMillis: number } | false | undefined
  readonly fair: boolean
  readonly perKey: boolean
  readonly maxKeys: number
}

export const newestFirstOptions = {
  after: Stage.duration({ default: 100 }, "How long the queue must go without emptying to be served newest first."),
  maxWait: Stage.duration({ above: 0, infinite: true, default: 20 }, "The longest wait from then on.")
}

const optionsWith = (defaults: Readonly<Record<"queue" | "maxWait" | "newestFirst", string>>) => ({
  queue: Stage.integer({ min: 0, infinite: true, defaultText: defaults.queue }, "Places for calls that wait."),
  maxWait: Stage.duration({ infinite: true, defaultText: defaults.maxWait }, "The longest wait for a permit."),
  newestFirst: Stage.toggle(
    newestFirstOptions,
    { defaultText: defaults.newestFirst },
    "Serves a queue that has stopped emptying newest first, with a short wait."
  ),
  fair: Stage.boolean(
    { default: false },
    "Admits waiting calls in turn by key, and lets a full queue drop from the key with most waiters."
  ),
  perKey: Stage.boolean({ default: false }, "Gives each key its own limit and queue. Calls without a key share one."),
  maxKeys: Stage.integer(
    { min: 1, default: 100_000 },
    "The most keys with calls running or waiting, and the most whose adaptive limits are remembered."
  )
})

/** Takes the defaults that depend on the kind of limit, in words. */
export const queueOptions: typeof optionsWith = optionsWith

export const queueSettingsOf = (values: Stage.ValuesOf<ReturnType<typeof queueOptions>>): QueueSettings => {
  const { fair, maxKeys, maxWaitMillis, newestFirst, perKey, queue } = values
  const standing = newestFirst && { afterMillis: newestFirst.afterMillis, waitMillis: newestFirst.maxWaitMillis }
  return { places: queue, maxWaitMillis, standing, fair, perKey, maxKeys }
}

export const describeQueue = ({ fair, maxKeys, maxWaitMillis, perKey, places, standing }: QueueSettings): Details => ({
  queue: places,
  maxWaitMillis,
  ...(standing ? { newestFirstAfterMillis: standing.afterMillis, newestFirstMaxWaitMillis: standing.waitMillis } : {}),
  ...(fair ? { fair } : {}),
  perKey,
  ...(perKey ? { maxKeys } : {})
})
