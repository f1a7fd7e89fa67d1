/**
 * What a stage that races attempts reports.
 */
export const hedgeEvents = {
  HedgeSent: { counter: { name: "hedges_total", description: "Hedged attempts sent" }, span: "resilience.hedge" },
  HedgeWon: { counter: { name: "hedges_won_total", description: "Calls answered by a hedged attempt" } }
}
