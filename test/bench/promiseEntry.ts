/**
 * Loads the built package with its promise entry, beside either major of Effect. Unlike `majors.ts` it builds no policy.
 * For Effect 4, `placeBuildForFour` must have run.
 */
import type * as EffectModule from "effect"
import type * as Root from "effect-resilience"
import type * as Promises from "effect-resilience/promise"

const entries = {
  3: ["effect", "effect-resilience", "effect-resilience/promise"],
  4: ["../../v4/node_modules/effect/dist/index.js", "../../v4/dist/index.js", "../../v4/dist/promise/index.js"]
}

export type Major = keyof typeof entries

export const load = async (
  major: Major
): Promise<Pick<typeof EffectModule, "Effect"> & typeof Root & typeof Promises> => {
  const [{ Effect }, root, promises] = await Promise.all(entries[major].map((entry) => import(entry)))
  return { Effect, ...root, ...promises }
}
