/**
 * What a stage that opens and closes reports.
 */
export const breakerEvents = {
  BreakerChanged: {
    counter: { name: "breaker_changes_total", description: "Changes of a breaker's state" },
    label: { name: "to", values: ["open", "half-open", "closed"] }
  }
}
