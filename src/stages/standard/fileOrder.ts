/**
 * The stages of a configuration file, outermost first: `Stale`, the standard ones, those that a fleet shares, and `Auto` in
 * place of most of them.
 */
import * as Record from "effect/Record"
import type { Entry, StageDescriptor } from "../../kernel/entry.js"
import { boolean, either, type Given, group, type Keep, type Option } from "../../kernel/optionKinds.js"
import { checkOf, type Path } from "../../kernel/options.js"
import { formsOf } from "../../kernel/readOptions.js"
import { storeOptions } from "../../store/options.js"
import * as Auto from "../auto/Auto.js"
import * as Breaker from "../breaker/Breaker.js"
import * as ConcurrencyLimit from "../concurrency/ConcurrencyLimit.js"
import * as RateLimit from "../rate-limit/RateLimit.js"
import { retryOptions } from "../retry/options.js"
import * as RetryBudget from "../retry/RetryBudget.js"
import { sharedDescriptor as sharedBudget } from "../retry/sharedBudget.js"
import * as Stale from "../stale/Stale.js"
import { keys, withForKey } from "./namedKeys.js"
import { standardOrder } from "./order.js"

/** The descriptors that need a `Store` and a `name`. */
export const sharedParts: ReadonlySet<object> = new Set([
  Breaker.sharedDescriptor,
  RateLimit.sharedDescriptor,
  ConcurrencyLimit.sharedDescriptor,
  sharedBudget
])

const shared = boolean({ default: false }, "Whether all instances share its state, through the file's store.")
const { required: _, ...optionalName } = storeOptions.name
const name: Option = { ...optionalName, defaultText: "the service's name" }

interface HasOptions {
  readonly options: Option
}

/** The options of a shared stage, which hold those of its local twin. */
const sharable = ({ options }: HasOptions, more: Record<string, Option> = {}): ReadonlyArray<Option> =>
  formsOf(options).map(({ fields }) => group({ ...Record.remove(fields, "forKeyTtl"), ...more, shared, name }))

const hasKey = ({ options }: HasOptions, key: string): boolean => formsOf(options).some(({ fields }) => key in fields)

/** `shared: false` leaves the options of sharing aside, so that one word switches it off. */
const withoutSharing = ({ shared, ...given }: Given, local: HasOptions, twin: HasOptions, path: Path = []): Given =>
  Record.filter(given, (value, key) => {
    if (hasKey(local, key) || !hasKey(twin, key)) return true
    if (shared === undefined) checkOf("").refuse([...path, key], value, "left out unless shared is given")
    return false
  })

const sharedOrNot =
  (local: StageDescriptor, twin: HasOptions): NonNullable<Entry["fromFile"]> =>
  (given) =>
    given.shared === true
      ? { stage: twin as StageDescriptor, options: Record.remove(given, "shared") }
      : { options: withoutSharing(given, local, twin) }

const localBudget = retryOptions.budget.file

const budget: Option = {
  ...(retryOptions.budget as Extract<Option, { kind: "custom" }>),
  file: {
    option: {
      ...localBudget.option,
      kind: "either",
      members: [RetryBudget.refillingDescriptor.options, ...sharable(sharedBudget), boolean({})]
    },
    convert: (written: boolean | Given, keep: Keep) => {
      if (typeof written === "boolean") return localBudget.convert(written, keep)
      return written.shared === true
        ? keep(sharedBudget as never, Record.remove(written, "shared"))
        : localBudget.convert(withoutSharing(written, RetryBudget.ratioDescriptor, sharedBudget, ["budget"]), keep)
    }
  }
}

const inFiles: Readonly<Record<string, Partial<Entry>>> = {
  retry: { fileOption: group({ ...retryOptions, budget }) },
  breaker: {
    fileOption: either(sharable(Breaker.sharedDescriptor)),
    fromFile: sharedOrNot(Breaker.descriptor, Breaker.sharedDescriptor)
  },
  rateLimit: {
    fileOption: either(sharable(RateLimit.sharedDescriptor, { keys })),
    fromFile: (given) => sharedOrNot(RateLimit.descriptor, RateLimit.sharedDescriptor)(withForKey(given))
  },
  concurrency: {
    fileOption: either([...sharable(ConcurrencyLimit.sharedDescriptor), ConcurrencyLimit.adaptiveDescriptor.options]),
    fromFile: sharedOrNot(ConcurrencyLimit.fixedDescriptor, ConcurrencyLimit.sharedDescriptor)
  }
}

export const fileOrder: ReadonlyArray<Entry> = [
  { key: "stale", stages: [Stale.descriptor] },
  {
    key: "auto",
    stages: [Auto.descriptor],
    replaces: ["retry", "hedge", "breaker", "throttle", "concurrency"],
    takes: ["timeout"],
    defaultsFor: (key, { maxWaiting, timeout }) =>
      key === "rateLimit" ? Auto.rateLimitDefaults(timeout as number, maxWaiting as number | undefined) : {}
  },
  ...standardOrder.map((entry) => ({ ...entry, ...inFiles[entry.key] }))
]
