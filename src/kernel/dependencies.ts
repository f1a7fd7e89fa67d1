/**
 * One policy's HTTP client may call many servers, and the outage of one says nothing of another. A stage that learns
 * how its dependency is doing therefore keeps a state for each origin, or with `perKey` for each key.
 */
import { RecentMap } from "../lib/recentMap.js"
import type { Call } from "./call.js"

/** Makes one stage's function from a call to the name of its state. `undefined` names the stage's common state. */
export const makeDependencyOf = (): ((call: Call, perKey: boolean) => string | undefined) => {
  // The first origin has the common state. So a policy for one server has one state, with or without an HTTP client.
  let first: string | undefined
  return (call, perKey) => {
    if (perKey && call.key !== undefined) return call.key
    const origin = call.facts.transport?.origin
    return origin === (first ??= origin) ? undefined : origin
  }
}

interface OriginState<Settings> {
  /** Set when it is called. The common state has none until then. */
  origin?: string | undefined
  configure(settings: Settings): void
}

/** A state for each origin. Past `most` after the first, the one that was used longest ago is dropped, and starts afresh. */
export class PerOrigin<Settings, State extends OriginState<Settings>> {
  readonly #common: State
  readonly #others: RecentMap<string, State>

  constructor(
    most: number,
    public settings: Settings,
    private readonly create: (settings: Settings) => State
  ) {
    this.#common = create(settings)
    this.#others = new RecentMap(most)
  }

  /** The first origin has the common state, as do calls that name none. */
  of(call?: Call): State {
    const origin = call?.facts.transport?.origin
    if (origin === undefined || origin === (this.#common.origin ??= origin)) return this.#common
    const state = this.#others.get(origin) ?? this.create(this.settings)
    state.origin = origin
    this.#others.set(origin, state)
    return state
  }

  configure(settings: Settings): void {
    this.settings = settings
    for (const state of [this.#common, ...this.#others.values()]) state.configure(settings)
  }
}
