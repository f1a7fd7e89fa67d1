/**
 * The valid name that a misspelt one most likely stands for.
 */

/** The search is quadratic, and no name is this long. */
const LONGEST_COMPARED = 80

/** Edits from one word to another, where swapping two neighbours is one. */
const distance = (a: string, b: string): number => {
  let before: ReadonlyArray<number> = []
  let above = Array.from({ length: b.length + 1 }, (_, j) => j)
  for (let i = 1; i <= a.length; i++) {
    const row = [i]
    for (let j = 1; j <= b.length; j++) {
      const swapped = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1] ? before[j - 2]! + 1 : Infinity
      row[j] = Math.min(above[j]! + 1, row[j - 1]! + 1, above[j - 1]! + Number(a[i - 1] !== b[j - 1]), swapped)
    }
    before = above
    above = row
  }
  return above[b.length]!
}

const bare = (word: string): string => word.slice(0, LONGEST_COMPARED).toLowerCase().replace(/[-_ ]/g, "")

/** Past this share of edits, a candidate is another word. */
const NEAR = 0.45

/**
 * The candidate that a word is likely to be a typo of. One that holds the word, or is held in it, counts as close.
 * `otherNamesOf` gives what else a candidate is known as, in lower case without separators.
 */
export const nearMiss = (
  word: string,
  among: Iterable<string>,
  otherNamesOf?: (candidate: string) => RegExp | undefined,
  mostShare: number = NEAR
): string | undefined => {
  const given = bare(word)
  let best: { readonly candidate: string; readonly score: number } | undefined
  for (const candidate of among) {
    if (otherNamesOf?.(candidate)?.test(given) === true) return candidate
    const other = bare(candidate)
    const share = distance(given, other) / Math.max(given.length, other.length, 1)
    const score = given.includes(other) || other.includes(given) ? share * 0.7 : share
    if (score <= mostShare && (best === undefined || score < best.score)) best = { candidate, score }
  }
  return best?.candidate
}

/** The candidate most like a word, however unlike it is. */
export const nearest = (word: string, among: Iterable<string>): string | undefined =>
  nearMiss(word, among, undefined, Infinity)
