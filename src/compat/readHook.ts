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

/** It is given a series as that is made. `snapshot` reads the registry that holds it. */
export type ReadHook = (hook: Hook, snapshot: () => unknown) => void

/** Has `beforeRead` run whenever the series is read. It may update the series. */
export const readHook =
  (beforeRead: () => void): ReadHook =>
  (hook, snapshot) => {
    assume("a snapshot of the metrics reads each series through its hook", () => {
      let wasRead = false
      prepend(hook, () => (wasRead = true))
      snapshot()
      return wasRead
    })
    prepend(hook, beforeRead)
  }
