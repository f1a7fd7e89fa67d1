/**
 * The names of keys in Redis: `PREFIX:v1:KIND:NAME[:KEY]`. Names and keys may be any text, so both are escaped, and
 * replaced by a digest when long. No two spell the same, and none holds a brace that could pick a cluster slot.
 */
import { createHash } from "node:crypto"
import type { StoreKey } from "../store/operation.js"

/** It changes whenever the meaning of stored values does, so that two releases never read each other's. */
const FORMAT_VERSION = "v1"
const LONGEST_PART = 64
const IS_PLAIN = /^[\w.@/-]*$/

const escapeUnit = (unit: string): string => {
  const code = unit.charCodeAt(0)
  return code < 0x100 ? `%${code.toString(16).padStart(2, "0")}` : `%u${code.toString(16).padStart(4, "0")}`
}

/** It works on UTF-16 units, since UTF-8 would turn every lone surrogate into the same character. */
const partOf = (text: string): string => {
  if (text.length <= LONGEST_PART && IS_PLAIN.test(text)) return text
  const escaped = text.length > LONGEST_PART ? text : text.replace(/[^\w.@/-]/g, escapeUnit)
  return escaped.length > LONGEST_PART
    ? `#${createHash("sha256").update(text, "utf16le").digest("base64url")}`
    : escaped
}

export const redisKeyOf = (prefix: string, { key, kind, name }: StoreKey): string =>
  `${prefix}:${FORMAT_VERSION}:${kind}:${partOf(name)}${key === undefined ? "" : `:${partOf(key)}`}`
