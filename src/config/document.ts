/**
 * Reads YAML, and JSON as a part of it, into values that remember their lines. A file is input from outside, so its
 * size, its depth and what its aliases expand to are all bounded.
 */
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import { createReadStream } from "node:fs"
import { buffer } from "node:stream/consumers"
import * as Yaml from "yaml"
import { invalid, type InvalidConfig, type Problem, quote, shorten } from "./problems.js"

const MAX_BYTES = 1024 * 1024
/** Counted with every alias expanded. */
const MAX_VALUES = 50_000
const MAX_LINES = 50_000
export const MAX_DEPTH = 32

export type Path = ReadonlyArray<PropertyKey>

/** A value, and where it was written. A missing value is where its nearest ancestor is. */
export interface Place {
  readonly value: unknown
  readonly at: (...path: Path) => Place
  readonly problem: (message: string) => Problem
}

/** A document that parsed. Its problems, such as a repeated key, do not keep the rest from being checked. */
export interface Document {
  readonly root: Place
  readonly problems: ReadonlyArray<Problem>
}

interface Position {
  readonly line: number
  readonly column: number
}

/** An alias shares its anchor's node, so nothing is expanded in order to be counted. */
interface Node {
  readonly value: unknown
  readonly size: number
  readonly children?: ReadonlyMap<PropertyKey, Child>
}

interface Child {
  readonly node: Node
  readonly position: Position
}

const showPath = (path: Path): string =>
  path
    .map((key, index) => (typeof key === "number" ? `[${key}]` : `${index === 0 ? "" : "."}${shorten(String(key))}`))
    .join("")

const placeAt = (value: unknown, path: Path, position?: Position, node?: Node): Place => ({
  value,
  problem: (message) => ({ path: showPath(path), ...position, message }),
  at: (...[key, ...rest]) => {
    if (key === undefined) return placeAt(value, path, position, node)
    const inner = Predicate.isObject(value) && Object.hasOwn(value, key) ? Reflect.get(value, key) : undefined
    const child = node?.children?.get(key)
    return placeAt(inner, [...path, key], child?.position ?? position, child?.node).at(...rest)
  }
})

/** A value that did not come from text. */
export const placeOf = (value: unknown): Place => placeAt(value, [])

const TOO_LARGE = `is larger than the limit of ${MAX_BYTES / 1024 / 1024} MiB`
const TOO_MANY = `holds more than the limit of ${MAX_VALUES} values, with its aliases expanded`
const TOO_DEEP = `is nested deeper than the limit of ${MAX_DEPTH} levels`

const reasons: Readonly<Record<string, string>> = {
  ENOENT: "there is no such file",
  EISDIR: "it is a directory",
  EACCES: "permission is denied"
}

export const unreadable = (file: string, error: unknown): InvalidConfig => {
  const { code = "", message } = error as NodeJS.ErrnoException
  return invalid(file, [{ path: "", message: `cannot be read: ${reasons[code] ?? message}` }])
}

/** Reads no more than the limit, whatever the file is. */
export const readText = (file: string): Effect.Effect<string, InvalidConfig> =>
  Effect.tryPromise({
    try: (signal) => buffer(createReadStream(file, { end: MAX_BYTES, signal })),
    catch: (error) => unreadable(file, error)
  }).pipe(
    Effect.filterOrFail(
      (bytes) => bytes.length <= MAX_BYTES,
      () => invalid(file, [{ path: "", message: TOO_LARGE }])
    ),
    Effect.map((bytes) => new TextDecoder().decode(bytes))
  )

/** The parser is slow on a flood of tokens, and its own limit on depth is the stack's. The lexer alone is quick. */
const excessIn = (text: string): string | undefined => {
  let depth = 0
  let values = 0
  if (text.split("\n", MAX_LINES + 2).length > MAX_LINES + 1) return `is longer than the limit of ${MAX_LINES} lines`
  for (const token of new Yaml.Lexer().lex(text)) {
    if (token === "]" || token === "}") depth = Math.max(0, depth - 1)
    else if ((token === "[" || token === "{") && ++depth > MAX_DEPTH) return TOO_DEEP
    if (token.length === 1 && "]},:-?".includes(token) && ++values > 2 * MAX_VALUES) return TOO_MANY
  }
  return undefined
}

const MOST_SLIPS = 10
const syntaxMessages: Partial<Record<Yaml.ErrorCode, string>> = {
  MULTIPLE_DOCS: "a second document starts here, and a file holds one",
  TAB_AS_INDENT: "YAML is indented with spaces, not tabs",
  RESOURCE_EXHAUSTION: TOO_DEEP
}

export const parseDocument = (given: string): Either.Either<Document, ReadonlyArray<Problem>> => {
  const refuse = (message: string) => Either.left([{ path: "", message }])
  if (Buffer.byteLength(given) > MAX_BYTES) return refuse(TOO_LARGE)
  if (given.includes("\0")) return refuse("is not UTF-8 text; save it as UTF-8")
  // Text that is copied from a web page has no-break spaces, which YAML would take as part of a key.
  const text = given
    .replace(/^\uFEFF/, "")
    .replace(/\r\n?/g, "\n")
    .replaceAll("\u00A0", " ")
  if (text.trimStart().startsWith("```")) return refuse("starts with a Markdown code fence; remove the ``` lines")
  const excess = excessIn(text)
  if (excess !== undefined) return refuse(excess)

  const lines = new Yaml.LineCounter()
  const positionAt = (offset: number): Position => {
    const { col, line } = lines.linePos(offset)
    return { line, column: col }
  }
  // The library's own search for repeated keys takes quadratic time.
  const options = { lineCounter: lines, prettyErrors: false, uniqueKeys: false, schema: "core", merge: false }
  const { contents, errors, warnings } = Yaml.parseDocument(text, options)
  const faults = [...errors, ...warnings.filter(({ code }) => code === "TAG_RESOLVE_FAILED")]
  if (faults.length > 0) {
    const problems = faults.map(({ code, message, pos }) => ({
      path: "",
      ...positionAt(pos[0]),
      message: syntaxMessages[code] ?? shorten(message)
    }))
    // One syntax error causes more, so only the first of each line is reported.
    return Either.left(problems.filter(({ line }, index) => line !== problems[index - 1]?.line).slice(0, MOST_SLIPS))
  }
  if (contents === null) return refuse("is empty")
  const reader = new Reader(positionAt)
  const node = reader.read(contents, [])
  if (reader.isRefused) return Either.left(reader.problems)
  return Either.right({ root: placeAt(node.value, [], reader.positionOf(contents), node), problems: reader.problems })
}

const EMPTY: Node = { value: null, size: 1 }

class Reader {
  readonly problems: Array<Problem> = []
  isRefused = false
  readonly #anchors = new Map<string, Node>()
  #values = 0

  constructor(private readonly positionAt: (offset: number) => Position) {}

  positionOf(source: unknown): Position {
    return this.positionAt((Yaml.isNode(source) ? source.range?.[0] : undefined) ?? 0)
  }

  read(source: unknown, path: Path): Node {
    if (this.#values > MAX_VALUES || !Yaml.isNode(source)) return EMPTY
    if (path.length > MAX_DEPTH) return this.#refuse(source, path.slice(0, 3), TOO_DEEP)
    const before = this.#values
    const node = Yaml.isAlias(source) ? this.#follow(source, path) : this.#build(source, path)
    if (this.#values > MAX_VALUES) return EMPTY
    this.#values += Yaml.isAlias(source) ? node.size : 1
    if (this.#values > MAX_VALUES) return this.#refuse(source, [], TOO_MANY)
    const counted = { ...node, size: this.#values - before }
    if (source.anchor !== undefined) this.#anchors.set(source.anchor, counted)
    return counted
  }

  #follow(alias: Yaml.Alias, path: Path): Node {
    const message = `no anchor &${shorten(alias.source)} is complete before this alias`
    return this.#anchors.get(alias.source) ?? this.#refuse(alias, path, message)
  }

  #build(source: Yaml.Node, path: Path): Node {
    if (Yaml.isMap(source)) return this.#mapping(source, path)
    if (!Yaml.isSeq(source)) return { value: (source as Yaml.Scalar).value, size: 1 }
    const items = source.items.map((item, index) => ({
      node: this.read(item, [...path, index]),
      position: this.positionOf(item)
    }))
    return { value: items.map(({ node }) => node.value), size: 1, children: new Map(items.entries()) }
  }

  #mapping(source: Yaml.YAMLMap, path: Path): Node {
    const own = new Map<PropertyKey, Child>()
    const merged: Array<Node> = []
    for (const { key, value } of source.items) {
      // The source of `007` or `1.10` is the name that was meant.
      const name = Yaml.isScalar(key) ? (key.source ?? String(key.value)) : undefined
      const node = this.read(value, [...path, name ?? "?"])
      const earlier = own.get(name ?? "")
      if (name === undefined) this.#note(key, path, "a key must be plain text")
      else if (name === "<<") merged.push(...this.#toMerge(node, key, path))
      else if (name === "__proto__") this.#note(key, [...path, name], "cannot be a key")
      else if (name.includes("\uFFFD")) this.#note(key, [...path, name], "is not UTF-8 text; save the file as UTF-8")
      else if (earlier === undefined) own.set(name, { node, position: this.positionOf(key) })
      else this.#note(key, [...path, name], `is repeated; it is first given on line ${earlier.position.line}`)
    }
    for (const { children } of merged) for (const [key, child] of children!) if (!own.has(key)) own.set(key, child)
    return { value: Object.fromEntries([...own].map(([key, { node }]) => [key, node.value])), size: 1, children: own }
  }

  #toMerge(node: Node, key: unknown, path: Path): ReadonlyArray<Node> {
    const parts = Array.isArray(node.value) ? [...node.children!.values()].map((child) => child.node) : [node]
    const odd = parts.find(({ value }) => !Predicate.isRecord(value))
    if (odd === undefined) return parts
    if (!this.isRefused) this.#note(key, path, `<< must be given a mapping, but is given ${quote(odd.value)}`)
    return []
  }

  #note(source: unknown, path: Path, message: string): void {
    this.problems.push({ path: showPath(path), ...this.positionOf(source), message })
  }

  #refuse(source: unknown, path: Path, message: string): Node {
    this.#note(source, path, message)
    this.isRefused = true
    return EMPTY
  }
}
