/**
 * A rate limiter whose state is in this process.
 */
import * as Effect from "effect/Effect"
import type { Call } from "../../kernel/call.js"
import type { Details } from "../../kernel/chain.js"
import type { RateLimited } from "../../kernel/errors.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { Time } from "../../kernel/time.js"
import { WaitingRoom } from "../../kernel/waitingRoom.js"
import { Allowances } from "./allowances.js"
import type { Decision } from "./decision.js"
import type { Settings } from "./settings.js"
import { StartPacer, startSettingsOf } from "./startPacer.js"

export class LocalLimiter {
  readonly admissions: Allowances
  /** The second count, of calls that were held up after their admission. */
  readonly starts: Allowances
  readonly #pacer = new StartPacer(
    () => this.settings,
    (call, key, cost) => this.starts.admit(call, key, cost)
  )

  constructor(settings: Settings, reporter: Reporter, room: WaitingRoom = new WaitingRoom(reporter)) {
    this.admissions = new Allowances(settings, reporter, room)
    this.starts = new Allowances(startSettingsOf(settings), reporter, room, false)
  }

  get settings(): Settings {
    return this.admissions.settings
  }

  /** The `run` of a cooperative stage. */
  run<A, E, R>(next: (call: Call) => Effect.Effect<A, E, R>, call: Call): Effect.Effect<A, E | RateLimited, R> {
    const wait = this.admissions.admit(call, call.key, call.cost)
    return wait === undefined ? this.#pacer.run(next, call) : Effect.flatMap(wait, () => this.#pacer.run(next, call))
  }

  take(time: Time, key: string | undefined, cost: number): Decision {
    return this.admissions.take(time, key, cost)
  }

  state(nowMillis: number): Details {
    return this.admissions.state(nowMillis)
  }

  change(settings: Settings): void {
    this.admissions.change(settings)
    this.starts.change(startSettingsOf(settings))
  }
}
