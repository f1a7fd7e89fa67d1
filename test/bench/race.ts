/**
 * Runs contenders in turn, round after round, so that a change in the machine's speed reaches them all alike.
 */

const median = (values: Array<number>) => values.toSorted((a, b) => a - b)[values.length >> 1]

/** The median microseconds an operation for each contender. A contender performs `count` operations. */
export const race = async <Name extends string>(
  contenders: Record<Name, (count: number) => Promise<unknown>>,
  { count = 20_000, rounds = 9, now = () => performance.now() } = {}
): Promise<Record<Name, number>> => {
  const names = Object.keys(contenders) as Array<Name>
  const samples = names.map((): Array<number> => [])
  for (let round = -1; round < rounds; round++) {
    for (const [index, name] of names.entries()) {
      const start = now()
      await contenders[name](count)
      // The first round only warms up.
      if (round >= 0) samples[index].push(((now() - start) * 1000) / count)
    }
  }
  return Object.fromEntries(names.map((name, index) => [name, median(samples[index])])) as Record<Name, number>
}

export const printRatio = (label: string, ours: number, theirs: number, atMost?: number) => {
  const ratio = ours / theirs
  const target = atMost === undefined ? "" : `  target ${atMost}: ${ratio <= atMost ? "met" : "MISSED"}`
  console.log(`${label.padEnd(58)} ${ratio.toFixed(2)}x  (${ours.toFixed(1)} / ${theirs.toFixed(1)} µs)${target}`)
}
