/**
 * Draws two endpoints. Where weights differ, the first is drawn by weight and keeps the call unless it is worse off
 * than the second, so healthy endpoints share calls by weight at any load.
 */

/** Two different items, or the only one twice. The third value is what is left of `random`, again uniform. */
export const drawTwo = <A>(items: ReadonlyArray<A>, random: number): readonly [A, A, number] => {
  const first = random * items.length
  const offset = (first % 1) * (items.length - 1)
  const second = (Math.floor(first) + 1 + Math.floor(offset)) % items.length
  return [items[Math.floor(first)]!, items[second]!, offset % 1]
}

/** The items with the least finite rank. */
export const leastBy = <A>(items: ReadonlyArray<A>, rankOf: (item: A) => number): ReadonlyArray<A> => {
  const ranks = items.map(rankOf)
  const best = ranks.reduce((least, rank) => Math.min(least, rank), Infinity)
  return best === Infinity ? [] : items.filter((_, index) => ranks[index] === best)
}

interface Weighted {
  readonly weight: number
  readonly pending: number
}

/** One item, and what is left of `random`, again uniform. */
const drawOne = <A extends Weighted>(items: ReadonlyArray<A>, random: number): readonly [A, number] => {
  let left = random * items.reduce((sum, { weight }) => sum + weight, 0)
  for (const item of items) {
    if (left < item.weight) return [item, left / item.weight]
    left -= item.weight
  }
  return [items.at(-1)!, 0]
}

/** Two different items, or the only one twice, and what is left of `random`. */
export const drawTwoByWeight = <A extends Weighted>(
  items: ReadonlyArray<A>,
  random: number
): readonly [A, A, number] => {
  const [first, rest] = drawOne(items, random)
  const others = items.filter((item) => item !== first)
  return others.length === 0 ? [first, first, rest] : [first, ...drawOne(others, rest)]
}

/** The ratio of calls under way for each unit of weight. It is 1 where one more call would even them out. */
const loadRatio = (first: Weighted, second: Weighted): number => {
  const least = (first.pending / (second.pending + 1)) * (second.weight / first.weight)
  const most = ((first.pending + 1) / second.pending) * (second.weight / first.weight)
  return Math.min(Math.max(1, least), most)
}

/** The chance that the first keeps the call: its weight shrinks by its health and by the square of its cost. */
export const chanceOfFirst = (first: Weighted, second: Weighted, latencyRatio: number, healthRatio: number): number => {
  const factor = healthRatio / (latencyRatio * loadRatio(first, second)) ** 2
  return (factor * (first.weight + second.weight)) / (factor * first.weight + second.weight)
}
