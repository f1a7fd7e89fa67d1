/**
 * Decodes a document with any `Schema`, and turns the tree of what failed into one plain sentence for each fault.
 */
import * as Arr from "effect/Array"
import * as Either from "effect/Either"
import * as Option from "effect/Option"
import * as ParseResult from "effect/ParseResult"
import type * as Schema from "effect/Schema"
import * as AST from "effect/SchemaAST"
import { parseDocument, type Place, placeOf } from "./document.js"
import { invalid, type InvalidConfig, nearMiss, type Problem, quote } from "./problems.js"

/** The annotation of a key that says what other libraries call it. */
export const OtherNames: unique symbol = Symbol.for("effect-resilience/OtherNames")

export const decode = <A, I>(schema: Schema.Schema<A, I>, place: Place): Either.Either<A, ReadonlyArray<Problem>> =>
  Either.mapLeft(
    ParseResult.decodeUnknownEither(schema)(place.value, { errors: "all", onExcessProperty: "error" }),
    (issue) => problemsOf(issue, place).problems.map(withNearest)
  )

export const problemsIn = <A, I>(schema: Schema.Schema<A, I>, place: Place): ReadonlyArray<Problem> =>
  Either.match(decode(schema, place), { onLeft: (problems) => problems, onRight: () => [] })

/**
 * Decodes text, or a value that is parsed already. `source` names it in messages. `furtherProblems` is for what a
 * schema cannot say. It is asked even if the schema fails, so that all is reported at once, and must expect any value.
 */
export const decodeDocument = <A, I>(
  schema: Schema.Schema<A, I>,
  input: unknown,
  source: string,
  furtherProblems: (root: Place) => ReadonlyArray<Problem> = () => []
): Either.Either<A, InvalidConfig> => {
  const document =
    typeof input === "string" ? parseDocument(input) : Either.right({ root: placeOf(input), problems: [] })
  if (Either.isLeft(document)) return Either.left(invalid(source, document.left))
  const { problems, root } = document.right
  const decoded = decode(schema, root)
  const all = [...problems, ...(Either.isLeft(decoded) ? decoded.left : []), ...furtherProblems(root)]
  return Either.isRight(decoded) && all.length === 0 ? Either.right(decoded.right) : Either.left(invalid(source, all))
}

/** How near a value came to fitting, which decides whose complaint is heard in a union. */
const WRONG_KIND = 0
const WRONG_VALUE = 1
const WRONG_INSIDE = 2

/** A search for the nearest key is slow, and nobody reads this far. */
const MOST_SUGGESTIONS = 1000

interface Fault extends Problem {
  readonly unknown?: { readonly key: string; readonly among: AST.AST }
}

interface Finding {
  readonly fit: number
  readonly problems: ReadonlyArray<Fault>
}

/** A refinement's description completes "must be". */
const expected = (ast: AST.AST): string => {
  switch (ast._tag) {
    case "StringKeyword":
      return "text"
    case "Literal":
      return quote(ast.literal)
    case "TypeLiteral":
      return "a mapping"
    case "TupleType":
      return "a list"
    case "BooleanKeyword":
    case "Union":
      return Arr.dedupe(choices(ast))
        .join(", ")
        .replace(/^(.*), /, "$1 or ")
    case "Suspend":
      return expected(ast.f())
    case "Transformation":
      return Option.getOrElse(AST.getDescriptionAnnotation(ast), () => expected(ast.from))
    default:
      return Option.getOrElse(AST.getDescriptionAnnotation(ast), () => String(ast))
  }
}

const choices = (ast: AST.AST): ReadonlyArray<string> => {
  if (AST.isUnion(ast)) return ast.types.flatMap(choices)
  return AST.isBooleanKeyword(ast) ? ["true", "false"] : AST.isUndefinedKeyword(ast) ? [] : [expected(ast)]
}

const mismatch = (ast: AST.AST, { problem, value }: Place, fit: number): Finding => {
  const isQuoted = typeof value === "string" && /^(-?\d+(\.\d+)?|true|false)$/.test(value)
  return {
    fit,
    problems: [problem(`must be ${expected(ast)}, but is ${isQuoted ? "the quoted text " : ""}${quote(value)}`)]
  }
}

const withNearest = ({ unknown, ...problem }: Fault, index: number): Problem => {
  if (unknown === undefined || index >= MOST_SUGGESTIONS || !AST.isTypeLiteral(unknown.among)) return problem
  const { indexSignatures, propertySignatures } = unknown.among
  const keys = new Map(propertySignatures.map(({ annotations, name }) => [String(name), annotations]))
  const best = nearMiss(unknown.key, keys.keys(), (key) => keys.get(key)![OtherNames] as RegExp | undefined)
  const [open] = indexSignatures.map(({ parameter }) => parameter).filter(AST.isTemplateLiteral)
  const own = open === undefined ? "" : ` (a key of your own starts with ${open.head})`
  if (best === undefined) {
    return { ...problem, message: `${problem.message}; the valid ones are ${[...keys.keys()].join(", ")}${own}` }
  }
  return { ...problem, message: `${problem.message}; the nearest valid one is ${best}${own}`, nearest: best }
}

const unknownKey = (place: Place, key: PropertyKey, among: AST.AST): Fault => ({
  ...place.at(key).problem("is an unknown key"),
  unknown: { key: String(key), among }
})

const problemsOf = (issue: ParseResult.ParseIssue, place: Place): Finding => {
  switch (issue._tag) {
    case "Pointer":
      return { ...problemsOf(issue.issue, place.at(...Arr.ensure(issue.path))), fit: WRONG_INSIDE }
    case "Missing":
      return { fit: WRONG_INSIDE, problems: [place.problem("is missing")] }
    case "Unexpected":
    case "Forbidden":
      return { fit: WRONG_INSIDE, problems: [place.problem("is not allowed here")] }
    case "Type":
      return issue.message === undefined
        ? mismatch(issue.ast, place, WRONG_KIND)
        : { fit: WRONG_VALUE, problems: [place.problem(issue.message)] }
    case "Refinement":
    case "Transformation": {
      const inner = problemsOf(issue.issue, place)
      return inner.fit === WRONG_KIND ? mismatch(issue.ast, place, WRONG_KIND) : inner
    }
    case "Composite":
      return AST.isUnion(issue.ast) ? bestOfUnion(issue, place) : allOfParts(issue, place)
  }
}

const allOfParts = ({ ast, issues }: ParseResult.Composite, place: Place): Finding => {
  const findings = Arr.ensure(issues).map((part): Finding =>
    part._tag === "Pointer" && part.issue._tag === "Unexpected"
      ? { fit: WRONG_INSIDE, problems: [unknownKey(place, part.path as PropertyKey, ast)] }
      : problemsOf(part, place)
  )
  return {
    fit: findings.reduce((best, { fit }) => Math.max(best, fit), WRONG_KIND),
    problems: findings.flatMap(({ problems }) => problems)
  }
}

const bestOfUnion = ({ ast, issues }: ParseResult.Composite, place: Place): Finding => {
  const findings = Arr.ensure(issues).map((member) => problemsOf(member, place))
  const best = findings.sort((a, b) => b.fit - a.fit || a.problems.length - b.problems.length)[0]!
  return best.fit === WRONG_KIND ? mismatch(ast, place, WRONG_KIND) : best
}
