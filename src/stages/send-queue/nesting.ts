/**
 * Work may call its own policy again, as when an SDK that runs under a policy has been given its `fetch`. If the inner
 * call waited for a turn of its own, it would wait behind the outer one, and no probe would ever reach the dependency.
 */
import type { Call } from "../../kernel/call.js"
import { Send } from "./traffic.js"

/** The latest attempt at a dependency of the nearest call around this one that has made one, and is still running. */
export const sendAround = (call: Call, dependency: object): Send | undefined => {
  for (let outer = call.state.outside.call; outer !== undefined; outer = outer.state.outside.call) {
    if (outer.state.isAnswered) continue
    for (let send = outer.state.lastSend; send instanceof Send; send = send.earlier) {
      if (send.dependency === dependency) return send
    }
  }
  return undefined
}

/** Whether a call may take a turn over, as the first that is made inside its holder. */
export const inherits = (call: Call, { holder }: Send): boolean =>
  holder !== undefined && call.state.outside.call!.state.outwards().includes(holder)

export const noteSent = ({ state }: Call, send: Send, dependency: Send["dependency"]): void => {
  send.dependency = dependency
  send.earlier = state.lastSend
  state.lastSend = send
}
