/**
 * A rate limiter whose state is in this process.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type { Call } from "../../kernel/call.js"
import type { Details } from "../../kernel/chain.js"
import type { RateLimited } from "../../kernel/errors.js"
import type { Reporter } from "../../kernel/reporter.js"
import { type AnyFiber, timeOf } from "../../kernel/time.js"
import { WaitingRoom } from "../../kernel/waitingRoom.js"
import { Allowances } from "./allowances.js"
import { Receipt } from "./charge.js"
import { type Change, type Claim, counted, type Decision } from "./decision.js"
import type { Limiter } from "./limiterApi.js"
import type { Settings } from "./settings.js"
import { StartPacer, startSettingsOf } from "./startPacer.js"

export class LocalLimiter implements Limiter<never> {
  readonly admissions: Allowances
  /** The second count, of calls that were held up after their admission. */
  readonly starts: Allowances
  readonly #pacer: StartPacer = new StartPacer(
    (call, claim) => this.starts.admit(call, claim),
    (fiber, claim) => this.adjust(fiber, claim, { isReset: true })
  )

  constructor(
    settings: Settings,
    private readonly reporter: Reporter,
    room: WaitingRoom = new WaitingRoom(reporter)
  ) {
    this.admissions = new Allowances(settings, reporter, room)
    this.starts = new Allowances(startSettingsOf(settings), reporter, room, false)
  }

  get settings(): Settings {
    return this.admissions.settings
  }

  run<A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call,
    claim: Claim
  ): Effect.Effect<A, E | RateLimited, R> {
    const entry = this.admissions.admit(call, claim)
    return entry instanceof Receipt
      ? this.#pacer.run(next, call, claim, entry, entry.at / 1000)
      : Effect.flatMap(entry, (receipt) => this.#pacer.run(next, call, claim, receipt))
  }

  take(fiber: AnyFiber, claim: Claim): Effect.Effect<Decision> {
    return Exit.succeed(counted(this.reporter, this.admissions.take(timeOf(fiber), claim)))
  }

  adjust(fiber: AnyFiber, claim: Claim, change: Change): Effect.Effect<void> {
    if (change.blockMicros === undefined) this.starts.adjust(timeOf(fiber), claim, change)
    this.admissions.adjust(timeOf(fiber), claim, change)
    return Effect.void
  }

  state(nowMillis: number): Details {
    return this.admissions.state(nowMillis)
  }

  change(settings: Settings): void {
    this.admissions.change(settings)
    this.starts.change(startSettingsOf(settings))
  }
}
