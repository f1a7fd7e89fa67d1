/** What each algorithm promises of the instants, in milliseconds and in order, at which calls of cost 1 were admitted. */

/** The most that the admitted calls ever had in use. It must not pass the limit. */
export const peakUse = (algorithm, limit, perMillis, times: ReadonlyArray<number>): number => {
  const windowOf = (time) => Math.floor(time / perMillis)
  const counts = new Map<number, number>()
  let [peak, debt, oldest] = [0, 0, 0]
  for (const [index, time] of times.entries()) {
    const count = (counts.get(windowOf(time)) ?? 0) + 1
    counts.set(windowOf(time), count)
    while (times[oldest] <= time - perMillis) oldest++
    debt = Math.max(0, debt - ((time - (times[index - 1] ?? time)) * limit) / perMillis) + 1
    const use = {
      "fixed-window": count,
      "sliding-window": count + (counts.get(windowOf(time) - 1) ?? 0) * (1 - (time % perMillis) / perMillis),
      "sliding-log": index - oldest + 1
    }
    peak = Math.max(peak, use[algorithm] ?? debt)
  }
  return peak
}
