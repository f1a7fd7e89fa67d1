import { type Effects, exceeds, warnIf } from "../../kernel/explain.js"
import { showMillis } from "../../lib/showMillis.js"

export const explainLimit = (usualMillis: number, longestMillis: number): Effects => ({
  timeLimit: { usualMillis, longestMillis },
  warnings: ({ deadlineMillis }) =>
    warnIf(
      exceeds(usualMillis, deadlineMillis),
      "attempt-exceeds-overall",
      `The attempt timeout of ${showMillis(usualMillis)} exceeds the overall timeout of ` +
        `${showMillis(deadlineMillis)}, so it never fires. Lower it, or raise the overall timeout.`
    )
})
