/**
 * All that the path of a call asks of the table of known errors. The table is a quarter of a small bundle, so that path
 * does not import it: a policy or a transport hands it this reader. Only a `Timeout` by itself has none, since it acts
 * on no error, and it borrows that of an enclosing call.
 */
import type * as Cause from "effect/Cause"
import { provesAttemptNotDone } from "./diagnosis/requestWatch.js"
import { asksForRetry, retryAfterOfError, type Verdict, verdictOfError } from "./verdict.js"

export interface ErrorReader {
  readonly verdictOfError: (error: unknown) => Verdict
  readonly retryAfterOfError: (error: unknown, wallMillis: number) => number
  readonly asksForRetry: (error: unknown) => boolean
  readonly provesAttemptNotDone: (cause: Cause.Cause<unknown>, writesBefore: number) => boolean
}

export const errorReader: ErrorReader = { verdictOfError, retryAfterOfError, asksForRetry, provesAttemptNotDone }
