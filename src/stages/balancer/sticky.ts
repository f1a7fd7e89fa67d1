/**
 * Sticky routing by weighted rendezvous hashing. Each key orders the endpoints by a score that depends only on the key
 * and on the endpoint's name and weight. So all processes agree, and an endpoint that comes or goes moves no keys but
 * its own. A call takes the first endpoint in its key's order that is not overfull.
 *
 * A change to the hash would move every key during a deployment.
 */
import { leastBy } from "./draw.js"
import type { Member } from "./member.js"

/** A key with this many calls under way on one endpoint is hot there. Fewer are a session's ordinary parallel calls. */
const HOT_CALLS = 8
/** A hot key spills over once its endpoint has this many times the load of the others. */
const HOT_FACTOR = 1.25
/** Other keys spill over only at a load that chance or one hot key cannot cause, as on a stalled endpoint. */
const STALLED_FACTOR = 2
const STALLED_CALLS = 2 * HOT_CALLS

/** MurmurHash3's finalizer, in which each bit of the input changes about half of the output's. */
const mix = (value: number): number => {
  const once = Math.imul(value ^ (value >>> 16), 0x85ebca6b)
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35)
  return (twice ^ (twice >>> 16)) >>> 0
}

/** FNV-1a over UTF-16 code units, then mixed. */
export const hashOf = (text: string): number => {
  let hash = 0x811c9dc5
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193)
  return mix(hash)
}

/** An exponential variate whose rate is the weight, so that an endpoint has the least one in proportion to its weight. */
const distance = ({ hash, weight }: Member<unknown>, key: number): number =>
  -Math.log((mix(key + mix(hash)) + 0.5) / 2 ** 32) / weight

const nearest = <T>(members: ReadonlyArray<Member<T>>, key: number): Member<T> | undefined =>
  leastBy(members, (member) => distance(member, key))[0]

/** Where a key's calls go while every endpoint is well and has room. */
export const homeOf = <T>(members: ReadonlyArray<Member<T>>, key: number): Member<T> | undefined =>
  nearest(
    leastBy(members, ({ tier, weight }) => (weight > 0 ? tier : Infinity)),
    key
  )

/**
 * The least loaded of the candidates is never overfull, so there is a result unless there is no candidate. Where the
 * latency threatens the deadline, two calls make a key hot.
 */
export const firstWithRoom = <T>(
  candidates: ReadonlyArray<Member<T>>,
  key: number,
  remainingMillis: number
): Member<T> | undefined => {
  if (candidates.length === 1) return candidates[0]
  const allPending = candidates.reduce((sum, { pending }) => sum + pending, 0)
  const allWeight = candidates.reduce((sum, { weight }) => sum + weight, 0)
  const isOverfull = ({ latency, pending, pendingByKey, weight }: Member<T>) => {
    const asOthers = ((allPending - pending) / (allWeight - weight)) * weight
    const mayBeLate = (latency.read(0) ?? 0) > remainingMillis / 2
    const isHot = (pendingByKey.get(key) ?? 0) >= (mayBeLate ? 2 : HOT_CALLS)
    return pending > (isHot ? HOT_FACTOR * asOthers : STALLED_FACTOR * asOthers + STALLED_CALLS)
  }
  return nearest(
    candidates.filter((member) => !isOverfull(member)),
    key
  )
}
