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
