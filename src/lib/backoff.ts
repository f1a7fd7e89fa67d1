/**
 * Waits between retries, with the kinds of jitter from AWS's "Exponential Backoff and Jitter". The cap narrows the
 * range that a wait is drawn from. It is never applied to the draw, which would put late retries back in step.
 */

/**
 * How a wait is drawn from `v`, the exponential value:
 *
 * - `"full"`: from 0 to `v`.
 * - `"equal"`: from `v / 2` to `v`.
 * - `"decorrelated"`: from the base to three times the previous wait.
 * - `"none"`: `v`.
 * - a fraction such as 0.5: `v`, plus or minus that share of it.
 * - `{ min, max }`: `v` times a factor in that range.
 */
export type Jitter =
  "full" | "equal" | "decorrelated" | "none" | number | { readonly min: number; readonly max: number }

export interface BackoffSettings {
  readonly baseMillis: number
  readonly maxMillis: number
  readonly factor: number
  readonly jitter: Jitter
}

const namedFactors = { full: { min: 0, max: 1 }, equal: { min: 0.5, max: 1 }, none: { min: 1, max: 1 } }

/** The least and greatest wait before a retry. The first retry is number 0, and has the base as its previous wait. */
export const waitRange = (
  { baseMillis, factor, jitter, maxMillis }: BackoffSettings,
  retry: number,
  previousMillis: number
): readonly [least: number, greatest: number] => {
  if (jitter === "decorrelated") return [baseMillis, Math.min(maxMillis, 3 * previousMillis)]
  const { max, min } =
    typeof jitter === "string"
      ? namedFactors[jitter]
      : typeof jitter === "number"
        ? { min: 1 - jitter, max: 1 + jitter }
        : jitter
  // Zero times an overflowed power would be NaN.
  const value = baseMillis === 0 ? 0 : Math.min(maxMillis, baseMillis * factor ** retry)
  const greatest = Math.min(maxMillis, value * max)
  // If every factor is 1 or more, the cap would squeeze the range to a point, so the whole range is scaled down.
  return [min < 1 ? value * min : (greatest * min) / max, greatest]
}

/** `random` is from 0 up to 1. */
export const drawWait = (settings: BackoffSettings, retry: number, previousMillis: number, random: number): number => {
  const [least, greatest] = waitRange(settings, retry, previousMillis)
  return least + random * (greatest - least)
}

/** The longest that each of the first `count` waits can be. */
export const longestWaits = (settings: BackoffSettings, count: number): ReadonlyArray<number> => {
  let previousMillis = settings.baseMillis
  return Array.from({ length: count }, (_, retry) => (previousMillis = waitRange(settings, retry, previousMillis)[1]))
}

/** The settings behind the schedules that `Backoff` makes, so that a policy can be explained. */
export const backoffSettings: WeakMap<object, BackoffSettings> = new WeakMap()

/** The default ceiling on a `retryAfter` that is still worth waiting for. */
export const MAX_RETRY_AFTER_MILLIS = 60_000
