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

/** @internal */
export const adaptiveTimeout = Stage.define({
  name: "timeout",
  constructorName: "Timeout.adaptive",
  options: adaptiveOptions,
  create: (stage) =>
    Effect.sync(() => {
      const { configure, policy } = makeAdaptive(stage.settings)
      stage.onReload(configure)
      return policy
    })
})
