/**
 * What a stage that retries reports.
 */
import type { StopReason } from "../../kernel/events.js"

const stopReasons: ReadonlyArray<StopReason> = ["exhausted", "budget", "deadline", "retry-after", "unrepeatable"]

export const retryEvents = {
  Retrying: {
    counter: { name: "retries_total", description: "Retries that were scheduled" },
    histogram: { name: "retry_delay_seconds", description: "Wait before a retry", field: "delayMillis" },
    span: "resilience.retry"
  },
  RetrySucceeded: { counter: { name: "retries_succeeded_total", description: "Calls that succeeded on a retry" } },
  RetryStopped: {
    counter: { name: "retry_stops_total", description: "Calls on which retrying gave up" },
    label: { name: "reason", values: stopReasons },
    span: "resilience.retry_stopped"
  }
}
