/**
 * The two timeouts, as files and ordered policies build and reload them.
 */
import * as Effect from "effect/Effect"
import * as Stage from "../../Stage.js"
import { adaptiveOptions, makeAdaptive } from "./adaptive.js"
import { make } from "./Timeout.js"

/** @internal */
export const fixedTimeout = Stage.define({
  name: "timeout",
  constructorName: "Timeout.make",
  options: Stage.duration({ infinite: true }),
  create: ({ settings }) => make(settings)
})

const { base, factor, max, min, minimumCalls, percentile, window } = adaptiveOptions

/** @internal */
export const adaptiveTimeout = Stage.define({
  name: "timeout",
  constructorName: "Timeout.adaptive",
  options: {
    base: { ...base, meaning: "The limit until `minimumCalls` have ended." },
    percentile: { ...percentile, meaning: "The percentile of recent calls that it follows." },
    factor: { ...factor, meaning: "The limit is this many times that percentile." },
    min: { ...min, meaning: "The shortest limit.", defaultText: "half of `base`" },
    max: { ...max, meaning: "The longest limit.", defaultText: "five times `base`" },
    window: {
      ...window,
      meaning:
        "How far back calls are recent. The last 20 always are. " +
        "At most 1,000 are held, or up to 20,000 above the 99th percentile."
    },
    minimumCalls: { ...minimumCalls, meaning: "How many calls make a percentile." }
  },
  create: (stage) =>
    Effect.sync(() => {
      const { configure, policy } = makeAdaptive(stage.settings)
      stage.onReload(configure)
      return policy
    })
})
