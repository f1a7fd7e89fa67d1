/**
 * Follows the statements that a client sends on one connection to PostgreSQL or MySQL, each by its first word.
 */
import { RecentMap } from "../../lib/recentMap.js"

/** The start or the commit of a transaction, or a statement outside one. */
export type Step = "begin" | "commit" | "read" | "write"

/** A `script` is several statements, of which the last ends a transaction. */
type Kind = Step | "rollback" | "setting" | "script"

/** Only so much of a statement is read, from either end. */
const MOST_BYTES = 512
const MOST_PREPARED = 1000
const MYSQL = { query: 0x03, execute: 0x17 }
/** Space, brackets, comments, and the attributes of a MySQL query. */
const PREAMBLE = /^(?:--[^\n]*|\/\*.*?\*\/|[^a-z])*/is

const ENDS_TRANSACTION = /;\s*(commit|end|rollback)[\s;\0]*$/i

const patterns: ReadonlyArray<readonly [Kind, RegExp]> = [
  ["begin", /^(begin|start)\b(?!.*\bcommit\b)/is],
  ["commit", /^(commit|end)\b/i],
  ["rollback", /^(rollback|abort)\b(?!.*\bto\b)/i],
  ["read", /^(select|show)\b/i],
  ["setting", /^(set|reset|discard|deallocate|use)\b/i]
]

const kindOf = (text: string): Kind => {
  const statement = text.replace(PREAMBLE, "")
  return patterns.find(([, pattern]) => pattern.test(statement))?.[0] ?? "write"
}

export class SqlSession {
  /** Whether a statement has been seen. */
  isSql = false
  isInTransaction = false
  #prepared: RecentMap<string, Kind> | undefined

  /** The steps in what a client writes at once. Other protocols give none. */
  stepsIn(bytes: Buffer): ReadonlyArray<Step> {
    return this.#kindsIn(bytes).flatMap((kind) => this.#follow(kind) ?? [])
  }

  #follow(given: Kind): Step | undefined {
    this.isSql = true
    const wasInTransaction = this.isInTransaction
    const kind = given !== "script" ? given : wasInTransaction ? "commit" : "write"
    this.isInTransaction = kind === "begin" || (wasInTransaction && kind !== "commit" && kind !== "rollback")
    if (kind === "rollback" || kind === "setting") return undefined
    return wasInTransaction && (kind === "read" || kind === "write") ? undefined : kind
  }

  /** A prepared statement whose text was not seen counts as a write. */
  #kindsIn(bytes: Buffer): ReadonlyArray<Kind> {
    const textAt = (from: number, to: number) => bytes.toString("latin1", from, Math.min(to, from + MOST_BYTES))
    const queryAt = (from: number, to: number): Kind =>
      ENDS_TRANSACTION.test(textAt(Math.max(from, to - MOST_BYTES), to)) ? "script" : kindOf(textAt(from, to))
    if (bytes.length > 4 && bytes.readUInt32LE(0) === bytes.length - 4) {
      if (bytes[4] === MYSQL.query) return [queryAt(5, bytes.length)]
      if (bytes[4] === MYSQL.execute) return ["write"]
    }
    // Each of PostgreSQL's messages has a letter and a length.
    const kinds: Array<Kind> = []
    for (let at = 0, end; at + 5 <= bytes.length; at = end) {
      end = at + 1 + bytes.readUInt32BE(at + 1)
      if (end > bytes.length || end < at + 5) break
      const type = textAt(at, at + 1)
      if (type !== "Q" && type !== "P" && type !== "B") continue
      const [first = "", second = ""] = textAt(at + 5, end).split("\0", 2)
      if (type === "Q") kinds.push(queryAt(at + 5, end))
      else if (type === "P") (this.#prepared ??= new RecentMap(MOST_PREPARED)).set(first, kindOf(second))
      else kinds.push(this.#prepared?.get(second) ?? "write")
    }
    return kinds
  }
}
