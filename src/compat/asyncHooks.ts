import type * as AsyncHooks from "node:async_hooks"

/** It is `undefined` in a browser, whose bundler would refuse an import. */
export const asyncHooks: typeof AsyncHooks | undefined = globalThis.process?.getBuiltinModule?.("node:async_hooks")

export interface AsyncScope {
  runInAsyncScope<This>(f: (this: This) => void, self?: This): void
}

const NO_SCOPE: AsyncScope = { runInAsyncScope: (f, self) => f.call(self!) }

/** The async context of the code that calls this, for running other code in it later. */
export const asyncScope = (): AsyncScope =>
  asyncHooks === undefined ? NO_SCOPE : new asyncHooks.AsyncResource("effect-resilience")
