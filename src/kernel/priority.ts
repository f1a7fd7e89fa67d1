/** How much a call matters when there is not room for all. */
export type Level = "critical" | "high" | "normal" | "low"

/** Most important first. */
export const levels: ReadonlyArray<Level> = ["critical", "high", "normal", "low"]
