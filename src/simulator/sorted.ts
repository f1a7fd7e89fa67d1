/**
 * A binary search for the first index whose value is above `value`, or else the length.
 */
export const firstAbove = (ascending: ArrayLike<number>, value: number): number => {
  let [low, high] = [0, ascending.length]
  while (low < high) {
    const middle = (low + high) >> 1
    if (ascending[middle]! <= value) low = middle + 1
    else high = middle
  }
  return low
}
