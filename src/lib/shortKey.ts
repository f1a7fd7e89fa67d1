/**
 * Keys come from clients, who choose their length. These keep the memory for one key bounded.
 */
const LONGEST_KEY = 64
const DIGEST_BYTES = 16
/** V8 copies a shorter substring by itself. */
const SHORTEST_VIEW = 13

/** 128 bits from four lanes that feed each other. It spreads keys well, and is not a cryptographic hash. */
export const digestOf = (text: string): Int32Array => {
  const lanes = new Int32Array(DIGEST_BYTES / 4)
  let [a, b, c, d] = [0x6a09e667 ^ text.length, 0x3c6ef372, 0x510e527f, 0x1f83d9ab]
  for (let index = 0; index < text.length + lanes.length; index++) {
    a = Math.imul(a ^ (a >>> 15) ^ text.charCodeAt(index), 0x85ebca6b) + d
    b = Math.imul(b ^ (b >>> 13), 0xc2b2ae35) ^ a
    c = Math.imul(c ^ (c >>> 16), 0x27d4eb2f) + b
    d = Math.imul(d ^ (d >>> 14), 0x165667b1) ^ c
  }
  lanes.set([a, b, c, d])
  return lanes
}

const digest = (text: string): string => String.fromCharCode(...new Uint8Array(digestOf(text).buffer))

/** A short key as it is. A long one as its start and a digest, one character longer than any short key. */
export const shortKey = (key: string): string =>
  key.length <= LONGEST_KEY ? key : key.slice(0, LONGEST_KEY + 1 - DIGEST_BYTES) + digest(key)

/** A copy to keep. The original may be a view into a far larger string, such as a request, and would keep that alive. */
export const detached = (key: string): string =>
  key.length < SHORTEST_VIEW ? key : (JSON.parse(JSON.stringify(key)) as string)
