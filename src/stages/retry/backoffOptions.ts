/**
 * The options of a growing wait, which retries and a breaker's breaks share.
 */
import * as Stage from "../../Stage.js"

const factors = Stage.group({
  min: Stage.number({ min: 0, required: true }, "The least factor on a wait."),
  max: Stage.number({ min: 0, atLeast: "min", required: true }, "The greatest factor on a wait.")
})

export const exponentialOptions = {
  base: Stage.duration({ required: true }, "The first wait, before jitter."),
  max: Stage.duration({ atLeast: "base", required: true }, "No wait is longer, whatever the jitter."),
  factor: Stage.number({ min: 1, default: 2 }, "The growth from one wait to the next."),
  jitter: Stage.either(
    [Stage.choice(["full", "equal", "decorrelated", "none"]), Stage.number({ min: 0, max: 1 }), factors],
    { default: "full" },
    "How a wait is drawn: a name, a fraction, or a range of factors."
  )
}

export const retryAfterOptions = {
  maxRetryAfter: Stage.duration({ infinite: true, default: "1 minute" }, "A longer `retryAfter` ends the retries.")
}
