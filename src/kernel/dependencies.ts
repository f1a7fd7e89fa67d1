/**
 * One policy's HTTP client may call many servers, and the outage of one says nothing of another. A stage that learns
 * how its dependency is doing therefore keeps a state for each origin, or with `perKey` for each key.
 */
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
