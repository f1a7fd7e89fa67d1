/**
 * Warns of an unknown option of a call, as a stage does of its own, but only once for each name.
 */
import * as Effect from "effect/Effect"
import type { CallOptions } from "./call.js"
import type { Common } from "./optionKinds.js"
import { unknownMessage } from "./readFields.js"

const FACT: Common = {}
const MOST_WARNINGS = 100

export const knownFacts: Readonly<Record<Exclude<keyof CallOptions, "transport">, Common>> = {
  key: FACT,
  cost: FACT,
  costs: FACT,
  permits: FACT,
  repeatable: { otherNames: /^idempotent$/ },
  cacheKey: FACT,
  onStale: FACT,
  classify: FACT,
  idleTimeout: FACT
}

const warned = new Set<string>()

export const warnOfUnknownFacts = (owner: string, call: object, known: Readonly<Record<string, Common>>): void => {
  for (const name in call) {
    if (name in known || warned.has(name) || warned.size === MOST_WARNINGS) continue
    warned.add(name)
    Effect.runFork(Effect.logWarning(unknownMessage(owner, [name], known)))
  }
}
