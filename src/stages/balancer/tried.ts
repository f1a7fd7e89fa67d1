/**
 * Which endpoints a call's other attempts have used. A `Retry` may stand in any enclosing policy, so each of them
 * keeps a list. Uses within one attempt do not avoid each other: a handler that makes many calls would otherwise visit
 * every endpoint in turn, the slow ones too.
 */
import type { Call } from "../../kernel/call.js"

/** The most uses that one call remembers. */
const MAX_USES = 32

interface Use {
  /** The view that the work ran under, of which each attempt has its own. */
  readonly attempt: Call
  readonly endpoint: unknown
}

/** Oldest first, and those of nearer policies last. */
export const triedByOtherAttempts = (call: Call | undefined): Array<unknown> => {
  if (call === undefined) return []
  const endpoints = triedByOtherAttempts(call.state.outside.call)
  for (const use of (call.state.tried ?? []) as Iterable<Use>) if (use.attempt !== call) endpoints.push(use.endpoint)
  return endpoints
}

export const noteTried = (call: Call | undefined, endpoint: unknown): void => {
  for (let attempt = call; attempt !== undefined; attempt = attempt.state.outside.call) {
    const uses = (attempt.state.tried ??= new Set())
    uses.add({ attempt, endpoint } satisfies Use)
    if (uses.size > MAX_USES) uses.delete(uses.values().next().value)
  }
}
