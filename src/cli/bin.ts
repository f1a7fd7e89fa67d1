#!/usr/bin/env node
/**
 * Starts the build of the command that fits the installed major of Effect.
 */
import { createRequire } from "node:module"

const { version } = createRequire(import.meta.url)("effect/package.json") as { version: string }
await import(version.startsWith("3.") ? "./main.js" : new URL("../v4/cli/main.js", import.meta.url).href)
