/**
 * The options that a shared rate limiter has beyond those of a local one.
 */
import { Limits } from "../algorithms/limits.js"
import type { Check } from "../../../kernel/options.js"
import { type StoreOptions, type StoreSettings, storeSettingsOf } from "../../../store/client.js"
import { type Options, type Settings, settingsOf } from "../settings.js"

/** What becomes of a call that the store cannot decide. */
export type OnStoreFailure = "local" | "allow" | "reject"

export interface FailureOptions<Mode extends OnStoreFailure> {
  /**
   * `"local"`: a limiter in this process decides. `"allow"`: every call passes. `"reject"`: every call fails with
   * `StoreUnavailable`. Default: `"local"`.
   */
  readonly onStoreFailure?: Mode | undefined
  /** The share of each limit that `"local"` admits, such as 0.25 for four instances. Above 0, at most 1. Default: 1. */
  readonly localShare?: number | undefined
}

export type SharedOptions<Mode extends OnStoreFailure = OnStoreFailure> = Options & StoreOptions & FailureOptions<Mode>

export interface SharedSettings extends Settings, StoreSettings {
  readonly onStoreFailure: OnStoreFailure
  readonly localShare: number
}

export const sharedSettingsOf = (check: Check, options: SharedOptions): SharedSettings => ({
  ...settingsOf(check, options),
  ...storeSettingsOf(check, options),
  onStoreFailure: check.oneOf("onStoreFailure", options.onStoreFailure ?? "local", ["local", "allow", "reject"]),
  localShare: check.number("localShare", options.localShare ?? 1, { above: 0, max: 1 })
})

/** The settings of the limiter that stands in for the store. However small its share, a call of cost 1 still fits. */
export const standInSettingsOf = (settings: SharedSettings): Settings => {
  const rules = settings.limits.rules.map((rule) => {
    const capacity = Math.max(rule.capacity * settings.localShare, Math.min(1, rule.capacity))
    return { ...rule, capacity, limit: rule.algorithm.endsWith("bucket") ? rule.limit * settings.localShare : capacity }
  })
  return { ...settings, limits: new Limits(rules) }
}
