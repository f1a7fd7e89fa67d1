/**
 * Effect has no gauge that is computed on demand, but every reader of a series goes through its hook's `get`.
 */
import { assume } from "./assume.js"

interface Hook {
  get(...args: Array<never>): unknown
}

const prepend = (hook: Hook, beforeRead: () => void): void => {
  const get = hook.get.bind(hook)
  hook.get = (...args) => (beforeRead(), get(...args))
}

/** Has `beforeRead` run whenever the series is read. `snapshot` reads the registry that holds it. */
export const addReadHook = (hook: Hook, beforeRead: () => void, snapshot: () => unknown): void => {
  assume("a snapshot of the metrics reads each series through its hook", () => {
    let wasRead = false
    prepend(hook, () => (wasRead = true))
    snapshot()
    return wasRead
  })
  prepend(hook, beforeRead)
}
