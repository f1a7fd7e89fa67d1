/**
 * The options that the stages of `Auto` have in common, and their state for each key or origin.
 */
import type * as Duration from "effect/Duration"
import type { Call } from "../../kernel/call.js"
import { makeDependencyOf } from "../../kernel/dependencies.js"
import { KeyTable } from "../../lib/keyTable.js"
import * as Stage from "../../Stage.js"

export interface CommonOptions {
  // npm run docs comments these from commonOptions
  /** How long a caller can wait. A duration above 0. */
  readonly timeout: Duration.DurationInput
  /** Whether each key is a dependency of its own. 10,000 are remembered. Default: `false`. */
  readonly perKey?: boolean | undefined
}

export interface WaitingOptions extends CommonOptions {
  // npm run docs comments these from waitingOptions
  /** The most calls that wait at once, over all keys. A whole number from 0. Default: 10,000. */
  readonly maxWaiting?: number | undefined
}

export const commonOptions = {
  timeout: Stage.duration({ above: 0, required: true }, "How long a caller can wait."),
  perKey: Stage.boolean({ default: false }, "Whether each key is a dependency of its own. 10,000 are remembered.")
}

export const waitingOptions = {
  ...commonOptions,
  maxWaiting: Stage.integer({ min: 0, default: 10_000 }, "The most calls that wait at once, over all keys.")
}

export interface CommonSettings {
  readonly timeoutMillis: number
  readonly perKey: boolean
}

export interface WaitingSettings extends CommonSettings {
  readonly maxWaiting: number
}

const MAX_KEYS = 10_000
/** A key that has been unused for this many timeouts is forgotten without a report. */
const IDLE_TIMEOUTS = 4

export class PerKey<State extends { readonly lastUsedAt: number }> {
  /** That of the first origin, and of calls that name no other dependency. */
  readonly common: State
  readonly #byKey: KeyTable<State>
  readonly #nameOf = makeDependencyOf()

  constructor(
    private readonly settings: () => CommonSettings,
    private readonly create: (isCommon: boolean) => State,
    onEvict?: (state: State, wasIdle: boolean) => void
  ) {
    this.common = create(true)
    this.#byKey = new KeyTable({
      maxKeys: MAX_KEYS,
      idleAt: ({ lastUsedAt }) => lastUsedAt + IDLE_TIMEOUTS * settings().timeoutMillis,
      onEvict
    })
  }

  get size(): number {
    return this.#byKey.size
  }

  of(call: Call): State {
    const name = this.#nameOf(call, this.settings().perKey)
    return name === undefined ? this.common : this.#byKey.obtain(name, call.now(), this.#createOther)
  }

  all(): ReadonlyArray<State> {
    return [this.common, ...this.#byKey.values()]
  }

  readonly #createOther = (): State => this.create(false)
}
