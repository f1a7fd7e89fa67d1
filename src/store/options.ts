/**
 * The options that `shared` stages have in common.
 */
import type * as Duration from "effect/Duration"
import { choice, duration, number, text } from "../kernel/optionKinds.js"
import type { Check } from "../kernel/options.js"

/** What becomes of a call that the store cannot decide. */
export type OnStoreFailure = "local" | "allow" | "reject"

/** What every `shared` stage takes. */
export interface StoreOptions {
  // npm run docs comments these from storeOptions
  /** Stages of one kind share their state if they have the same name and store. */
  readonly name: string
  /** The longest wait for the store. A duration above 0. Default: 100 ms. */
  readonly storeTimeout?: Duration.DurationInput | undefined
}

export interface FailureOptions<Mode extends OnStoreFailure> {
  // npm run docs comments these from src/stages/rate-limit/RateLimit.ts#sharedDescriptor
  /**
   * While the store is away: `"local"` decides in this process, `"allow"` admits every call, and `"reject"` fails it
   * with `StoreUnavailable`. One of `"local"`, `"allow"`, `"reject"`. Default: `"local"`.
   */
  readonly onStoreFailure?: Mode | undefined
  /**
   * The share of the limit that `"local"` admits. A number above 0 up to 1. Default: this instance's share of the
   * fleet's recent calls.
   */
  readonly localShare?: number | undefined
}

export interface MemberSettings {
  readonly name: string
  readonly storeTimeoutMillis: number
  readonly onStoreFailure: OnStoreFailure
}

export interface ShareSettings extends MemberSettings {
  readonly localShare: number | undefined
}

export const storeOptions = {
  name: text({ required: true }, "Stages of one kind share their state if they have the same name and store."),
  storeTimeout: duration({ above: 0, default: 100 }, "The longest wait for the store."),
  onStoreFailure: choice(
    ["local", "allow", "reject"],
    { default: "local" },
    'While the store is away: `"local"` decides in this process, `"allow"` admits every call, and `"reject"` ' +
      "fails it with `StoreUnavailable`."
  )
}

export const localShare = number(
  { above: 0, max: 1, defaultText: "this instance's share of the fleet's recent calls" },
  'The share of the limit that `"local"` admits.'
)

export const leaseFor = duration(
  { min: 100, max: 86_400_000, default: "10 seconds" },
  "How long a permit, or a turn to probe, outlasts an instance that dies with it."
)

/** A reload may not add an error to a stage's type. `built` is the settings from before it. */
export const memberSettingsOf = (values: MemberSettings, refuse: Check["refuse"], built: unknown): MemberSettings => {
  const { name, onStoreFailure, storeTimeoutMillis } = values
  if (onStoreFailure === "reject" && built !== undefined && (built as MemberSettings).onStoreFailure !== "reject") {
    refuse("onStoreFailure", "reject", `"local" or "allow", since its callers expect no StoreUnavailable`)
  }
  return { name, storeTimeoutMillis, onStoreFailure }
}
