/**
 * Writes what the descriptors say of their options into the manual's tables and the comments of the `Options`
 * interfaces. A reference is `FILE#EXPORT`, and the export is a descriptor or a record of options.
 */
import { pathToFileURL } from "node:url"
import { format, resolveConfig } from "prettier"
import { fieldsOf } from "../src/config/fileOptions.js"
import type { Fields, Option } from "../src/kernel/optionKinds.js"
import { toMillis } from "../src/kernel/options.js"
import { membersOf } from "../src/kernel/readOptions.js"

const WIDTH = 120
const units = { year: 31_557_600_000, day: 86_400_000, hour: 3_600_000, minute: 60_000, second: 1000 }

const load = async (reference: string): Promise<Fields> => {
  const [file, name] = reference.split("#")
  const exported = (await import(pathToFileURL(file!).href))[name!]
  if (exported === undefined) throw new Error(`${file} exports no ${name}`)
  return "check" in exported ? fieldsOf(exported.options) : exported
}

const showNumber = (value: number): string => (value === Infinity ? "infinite" : value.toLocaleString("en"))

const showTime = (millis: number): string => {
  if (millis === 0 || millis === Infinity) return showNumber(millis)
  const [unit, size] = Object.entries(units).find(([, each]) => millis % each === 0) ?? []
  return size === undefined ? `${millis} ms` : `${millis / size} ${unit}${millis === size ? "" : "s"}`
}

const rangeOf = (option: Option): string =>
  membersOf(option)
    .flatMap((member) => {
      if (member.kind === "choice") {
        const values = member.values.map((value) => `\`${JSON.stringify(value)}\``).join(", ")
        return typeof member.values[0] === "boolean" ? [] : `${member.values.length > 1 ? "one of " : ""}${values}`
      }
      if (member.kind === "group") return membersOf(option).some(({ kind }) => kind === "duration") ? "an object" : []
      if (member.kind === "custom") return member.expected.replace(/, such as .*/, "")
      if (member.kind === "list") return `1 to ${member.most} of them`
      if (member.kind !== "number" && member.kind !== "integer" && member.kind !== "duration") return []
      const show = (bound?: number) =>
        bound === undefined ? undefined : member.kind === "duration" ? showTime(bound) : showNumber(bound)
      const named = (key?: string) => key && `\`${key}\``
      const bounds = Object.entries({
        from: named(member.atLeast) ?? show(member.min ?? (member.above === undefined ? 0 : undefined)),
        above: member.atLeast === undefined ? show(member.above) : undefined,
        "up to": named(member.atMost) ?? show(member.max),
        "and below": show(member.below)
      }).flatMap(([words, bound]) => (bound === undefined ? [] : `${words} ${bound}`))
      const noun = { number: "a number", integer: "a whole number", duration: "a duration" }[member.kind]
      return `${[noun, ...bounds].join(" ")}${member.infinite === true ? ", or infinite" : ""}`
    })
    .join(", or ")

const sentenceOf = (words: string): string => `${words[0]!.toUpperCase()}${words.slice(1)}.`

const defaultOf = (option: Option): string => {
  const given = option.default
  if (option.required === true) return option.defaultText ?? "required"
  if (option.defaultText !== undefined || given === undefined) return option.defaultText ?? "none"
  if (typeof given === "object") return "on"
  if (membersOf(option).some(({ kind }) => kind === "duration")) return showTime(toMillis(given))
  return typeof given === "number" ? showNumber(given) : `\`${JSON.stringify(given)}\``
}

/** An option's comment states its whole range. A table adds only what a reader would not guess. */
const PLAIN_RANGE = /^(a (duration|(whole )?number) (from [01]|above 0)(, or (infinite|an object))?)?$/

const meaningOf = (option: Option): string => {
  const range = rangeOf(option)
  return option.kind === "custom" || PLAIN_RANGE.test(range)
    ? option.meaning!
    : `${option.meaning} ${sentenceOf(range)}`
}

const rowsOf = (fields: Fields, prefix = ""): ReadonlyArray<string> =>
  Object.entries(fields).flatMap(([key, option]) =>
    option.meaning === undefined
      ? []
      : [
          `| \`${prefix}${key}\` | ${defaultOf(option)} | ${meaningOf(option)} |`,
          ...rowsOf(fieldsOf(option), `${prefix}${key}.`)
        ]
  )

const replaceEach = async (text: string, pattern: RegExp, make: (...match: Array<string>) => Promise<string>) => {
  const made = await Promise.all([...text.matchAll(pattern)].map((match) => make(...match)))
  return text.replace(pattern, () => made.shift()!)
}

/** In a page, `<!-- options REFERENCE [KEY...] -->` stands before a table. Keys choose and order the options. */
export const withTables = (page: string, text: string): Promise<string> =>
  replaceEach(text, /^(<!-- options (\S+)(.*) -->)\n+(?:\|.*\n)*/gm, async (_, marker, reference, keys) => {
    const fields = await load(reference)
    const chosen = (keys.match(/\S+/g) ?? Object.keys(fields)).map((key) => [key, fields[key]!])
    const lines = ["| Option | Default | Meaning |", "|-|-|-|", ...rowsOf(Object.fromEntries(chosen))]
    return `${marker}\n\n${await format(lines.join("\n"), { ...(await resolveConfig(page)), parser: "markdown" })}`
  })

const commentOf = (option: Option): string => {
  const range = option.kind === "custom" ? "" : rangeOf(option)
  const text = [
    option.meaning,
    range && sentenceOf(range),
    option.required === true ? "" : `Default: ${defaultOf(option)}.`
  ]
    .filter(Boolean)
    .join(" ")
  if (text.length + "  /**  */".length <= WIDTH) return `  /** ${text} */\n`
  const lines = text.match(new RegExp(`\\S.{0,${WIDTH - "   * ".length - 1}}(?= |$)`, "g"))!
  return `  /**\n${lines.map((line) => `   * ${line}\n`).join("")}   */\n`
}

/** An interface opens with `// npm run docs comments these from EXPORT`, which names an export of its own file. */
export const withComments = (file: string, text: string): Promise<string> =>
  replaceEach(
    text,
    /^( {2}\/\/ npm run docs comments these from (\S+)\n)([^]*?)^\}/gm,
    async (_, marker, name, body) => {
      const fields = await load(name.includes("#") ? name : `${file}#${name}`)
      const members = body.replace(
        /^(?: {2}\/\*\*(?:(?!\*\/)[^])*\*\/\n)?( {2}(?:readonly )?(\w+))/gm,
        (_, member, key) => {
          if (fields[key] === undefined) throw new Error(`${file}: ${name} has no option ${key}`)
          return commentOf(fields[key]) + member
        }
      )
      return `${marker}${members}}`
    }
  )
