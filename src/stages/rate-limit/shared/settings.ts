/**
 * The options that a shared rate limiter has beyond those of a local one.
 */
import { Limits } from "../algorithms/limits.js"
import type { FailureOptions, MemberSettings, OnStoreFailure, StoreOptions } from "../../../store/options.js"
import type { Options, Settings } from "../settings.js"

export type { OnStoreFailure } from "../../../store/options.js"

export type SharedOptions<Mode extends OnStoreFailure = OnStoreFailure> = Options & StoreOptions & FailureOptions<Mode>

export interface SharedSettings extends Settings, MemberSettings {
  readonly localShare: number
}

/** The settings of the limiter that stands in for the store. However small its share, a call of cost 1 still fits. */
export const standInSettingsOf = (settings: SharedSettings): Settings => {
  const rules = settings.limits.rules.map((rule) => {
    const capacity = Math.max(rule.capacity * settings.localShare, Math.min(1, rule.capacity))
    return { ...rule, capacity, limit: rule.algorithm.endsWith("bucket") ? rule.limit * settings.localShare : capacity }
  })
  return { ...settings, limits: new Limits(rules) }
}
