import { asksForRetry, provesNotDone, retryAfterOfError, verdictOfError } from "../../src/kernel/verdict.js"

/** All that is read from an error, as text such as "transient, proof, 2000 ms". */
export const readingOf = (error: unknown): string => {
  const waitMillis = retryAfterOfError(error, 0)
  return [
    verdictOfError(error),
    provesNotDone(error) && "proof",
    asksForRetry(error) && "asked",
    waitMillis > 0 && (waitMillis === Infinity ? "never" : `${waitMillis} ms`)
  ]
    .filter(Boolean)
    .join(", ")
}
