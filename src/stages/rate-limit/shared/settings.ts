/**
 * The options that a shared rate limiter has beyond those of a local one.
 */
import { Limits } from "../algorithms/limits.js"
import { isBucket } from "../algorithms/meter.js"
import { partOf } from "../../../store/fleetShare.js"
import type { FailureOptions, OnStoreFailure, ShareSettings, StoreOptions } from "../../../store/options.js"
import * as Stage from "../../../Stage.js"
import type { Options } from "../options.js"
import type { Settings } from "../settings.js"

export interface LeaseOptions {
  // npm run docs comments these from src/stages/rate-limit/RateLimit.ts#sharedDescriptor
  /**
   * Whether an instance takes a busy key's tokens in batches, so that most of its calls need no round trip. Default:
   * `false`.
   */
  readonly lease?: boolean | undefined
}

export type SharedOptions<Mode extends OnStoreFailure = OnStoreFailure, R = never> = Options<R> &
  StoreOptions &
  FailureOptions<Mode> &
  LeaseOptions

export interface SharedSettings extends Settings, ShareSettings {
  readonly lease: boolean
}

export const lease = Stage.boolean(
  { default: false },
  "Whether an instance takes a busy key's tokens in batches, so that most of its calls need no round trip."
)

/** An instance's share of some limits. However small it is, a call of cost 1 still fits. */
export const shareOf = ({ rules }: Limits, share: number, settings: ShareSettings): Limits =>
  new Limits(
    rules.map((rule) => {
      const capacity = Math.max(partOf(rule.capacity, share, settings), Math.min(1, rule.capacity))
      return { ...rule, capacity, limit: isBucket(rule.algorithm) ? rule.limit * share : capacity }
    })
  )

/** The settings of the limiter that stands in for the store. A share that was learned reaches it as a plan. */
export const fallbackSettingsOf = (settings: SharedSettings): Settings => ({
  ...settings,
  limits: shareOf(settings.limits, settings.localShare ?? 1, settings)
})
