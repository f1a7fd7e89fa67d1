import { existsSync, readdirSync, readFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { expect, it } from "vitest"

const pages = readdirSync("docs")
  .filter((file) => file.endsWith(".md"))
  .map((file) => `docs/${file}`)
const proseOf = (page) => readFileSync(page, "utf8").replace(/^```[^]*?^```/gm, "")
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-")
  )

it("every link in the manual leads to a file, and to a heading in it", () => {
  const broken = ["README.md", ...pages].flatMap((page) =>
    [...proseOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].flatMap(([link, path, anchor]) => {
      const target = path === "" ? page : join(dirname(page), path)
      return existsSync(target) && (anchor === undefined || anchorsOf(target).includes(anchor))
        ? []
        : `${page}: ${link}`
    })
  )
  expect(broken).toEqual([])
})

it("the README lists every page", () => {
  const readme = readFileSync("README.md", "utf8")
  expect(pages.filter((page) => !readme.includes(`(${page})`))).toEqual([])
})

it("the manual names every exported type, or the rule in docs/policies.md gives its name", () => {
  const manual = pages.map((page) => readFileSync(page, "utf8")).join()
  const api = readFileSync("test/package/api.txt", "utf8")
  const missing = [...api.matchAll(/^\/\/ \S+ (\w+) exports (.*)/gm)].flatMap(([, module, list]) => {
    const names = list.split(", ")
    const byRule = [module, "Options", ...names.map((name) => `${name[0].toUpperCase()}${name.slice(1)}Options`)]
    const types = names.filter((name) => /^[A-Z]/.test(name) && !new RegExp(`^(class|const) ${name}\\b`, "m").test(api))
    return types.filter((name) => !byRule.includes(name)).map((name) => `${module}.${name}`)
  })
  expect(missing.filter((name) => !new RegExp(`\\b${name}\\b`).test(manual))).toEqual([])
})
