import type * as AsyncHooks from "node:async_hooks"

/** It is `undefined` in a browser, whose bundler would refuse an import. */
export const asyncHooks: typeof AsyncHooks | undefined = globalThis.process?.getBuiltinModule?.("node:async_hooks")

export interface AsyncScope {
  runInAsyncScope(f: () => void): void
}

const NO_SCOPE: AsyncScope = { runInAsyncScope: (f) => f() }

/** The async context of the code that calls this, for running other code in it later. */
export const asyncScope = (): AsyncScope =>
  asyncHooks === undefined ? NO_SCOPE : new asyncHooks.AsyncResource("effect-resilience")

export const inPresentScope = (task: () => void): (() => void) => {
  const scope = asyncScope()
  return () => scope.runInAsyncScope(task)
}
