/** A time as a file would write it, such as `1m30s`. */
export const showMillis = (millis: number): string => {
  if (millis === Infinity) return "infinite"
  if (millis > 0 && millis < 1000) return `${Number(millis.toFixed(6))}ms`
  const rounded = Math.round(millis)
  const parts = {
    h: Math.floor(rounded / 3_600_000),
    m: Math.floor(rounded / 60_000) % 60,
    s: (rounded % 60_000) / 1000
  }
  const shown = Object.entries(parts).map(([unit, amount]) => (amount === 0 ? "" : `${amount}${unit}`))
  return shown.join("") || "0s"
}
