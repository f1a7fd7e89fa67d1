import type * as AsyncHooks from "node:async_hooks"

/** It is `undefined` in a browser, whose bundler would refuse an import. */
export const asyncHooks: typeof AsyncHooks | undefined = globalThis.process?.getBuiltinModule?.("node:async_hooks")
