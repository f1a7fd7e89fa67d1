/**
 * One call's turn to probe for the whole fleet. It is a lease, so it comes free if this process dies.
 */
import type { Cell } from "./circuits.js"
import { StoreFailure } from "../../store/operation.js"
import type { Cancel } from "../../kernel/time.js"
import { RENEWALS_A_LEASE } from "../../store/member.js"
import type { SharedCircuits } from "./sharedCircuits.js"
import { Signal } from "../../store/pendingAnswer.js"

/** Whether the call has the turn. */
type Answer = boolean | StoreFailure

export class ProbeLease {
  readonly answer: Signal<Answer> = new Signal()
  readonly #shared: SharedCircuits
  readonly #cell: Cell
  readonly #id: number
  readonly #holder: string
  #hasEnded = false
  #cancelRenewal: Cancel | undefined

  /** Asks the store for the turn. It must be ended, whatever the answer and whether or not that has come. */
  constructor(shared: SharedCircuits, cell: Cell, id: number) {
    this.#shared = shared
    this.#cell = cell
    this.#id = id
    this.#holder = shared.member.newName()
    this.#post("turn", (answer) => {
      if (answer === true && this.#hasEnded) this.#post("leave")
      else if (answer === true) this.#renewLater()
      this.answer.set(answer)
    })
  }

  /** The signal is set when the store answers. By then the store also has the circuit's state after the probe. */
  end(hasPassed: boolean): Signal<Answer> | undefined {
    this.#hasEnded = true
    this.#cancelRenewal?.()
    if (this.answer.value === undefined || this.answer.value === false) return undefined
    const heard = new Signal<Answer>()
    this.#post(hasPassed ? "pass" : "leave", (answer) => heard.set(answer))
    return heard
  }

  #renewLater(): void {
    const { member, settings } = this.#shared
    this.#cancelRenewal = member.setIdleTimer(settings.leaseMillis / RENEWALS_A_LEASE, () => {
      // Reading the state opens the circuit again if the probe is overdue.
      const isProbing = this.#cell.circuit.state(this.#shared.time.now()) === "half-open"
      if (!isProbing || this.#shared.breakIdOf(this.#cell) !== this.#id || member.isStoreClosed) return
      this.#renewLater()
      this.#post("turn")
    })
  }

  #post(type: "turn" | "pass" | "leave", done?: (answer: Answer) => void): void {
    const length = Math.round(this.#shared.settings.leaseMillis * 1000)
    const circuit = this.#shared.circuitNameOf(this.#cell)
    const action = { type, circuit, id: this.#id, holder: this.#holder, probes: this.#cell.probes(), length }
    this.#shared.post(action, (result) => done?.(result instanceof StoreFailure ? result : result.hasTurn))
  }
}
