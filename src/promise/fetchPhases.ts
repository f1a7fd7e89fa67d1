/**
 * A file's phase timeouts, for `fetch`. It shows no phase before the response's headers, so that wait gets their sum.
 */
import { followBlock } from "../kernel/fileBlocks.js"
import { checkOf } from "../kernel/options.js"
import type { Policy } from "../kernel/policy.js"

/** `write_timeout` is for each piece of this size, and the last one goes into the socket's buffer at once. */
const PIECE_BYTES = 64 * 1024

export interface Phases {
  /** The longest wait for more of a response's body. */
  readonly readMillis: number
  /** The longest wait for the headers, after a request body of at most this size. */
  headersMillis(bytes: number): number
}

const check = checkOf("PromisePolicy.fetch")

const limitOf = (millis: unknown): number | undefined => (Number.isFinite(millis) ? (millis as number) : undefined)

/** It gives `undefined` while the policy has no phase timeouts. */
export const followPhases = (policy: Policy<unknown>): (() => Phases | undefined) =>
  followBlock(policy, "phases", (block) => {
    const [connect, write, read] = [block.connect, block.write, block.read].map(limitOf)
    if (read === undefined) {
      const expected = "set beside connect_timeout or write_timeout, since fetch can only limit their sum"
      return (connect ?? write) === undefined ? undefined : check.refuse("read_timeout", undefined, expected)
    }
    const writeMillis = (bytes: number) =>
      bytes < PIECE_BYTES ? 0 : Math.floor(bytes / PIECE_BYTES) * (write ?? Infinity)
    return { readMillis: read, headersMillis: (bytes) => (connect ?? 0) + writeMillis(bytes) + read }
  })
