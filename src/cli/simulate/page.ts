/**
 * A report as one HTML file. The chart library is inside it, and its content security policy allows nothing else to
 * load or run, so it works offline and a scenario's names can only ever be text.
 */
import { createHash } from "node:crypto"
import { readFileSync } from "node:fs"
import { createRequire } from "node:module"
import type { Report } from "../../simulator/Scenario.js"
import { script, style } from "./browser.js"
import { panelsOf } from "./panels.js"
import { factsOf, headlineOf, labelOf, type Table, tablesOf } from "./summary.js"

const escape = (text: string): string => text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`)

const tag = (name: string, text: string): string => `<${name}>${escape(text)}</${name}>`

const fromLibrary = (file: string): string =>
  readFileSync(createRequire(import.meta.url).resolve(`uplot/dist/${file}`), "utf8")

const tableOf = ({ heads, rows, title }: Table): string =>
  [
    `<section>${tag("h2", title)}<table>`,
    `<tr><th></th>${heads.map((head) => tag("th", head)).join("")}</tr>`,
    ...rows.map(
      ({ cells, isDetail, label }) =>
        `<tr${isDetail ? ' class="detail"' : ""}>${tag("th", label)}${cells.map((cell) => tag("td", cell)).join("")}</tr>`
    ),
    "</table></section>"
  ].join("\n")

const expectationsOf = ({ expectations }: Report): string => {
  const items = expectations.map(({ message, passed }) =>
    passed
      ? `<li class="met"><b>Met</b> ${escape(message)}</li>`
      : `<li class="missed"><b>Failed</b> ${escape(message)}</li>`
  )
  return items.length === 0 ? "" : `<section><h2>Expectations</h2><ul>\n${items.join("\n")}\n</ul></section>`
}

const dataOf = (report: Report): string =>
  JSON.stringify({
    durationSeconds: report.durationMillis / 1000,
    intervalSeconds: report.intervalMillis / 1000,
    variants: report.variants.map(({ name }) => name),
    periods: report.periods.map((period) => ({
      label: labelOf(period),
      from: period.fromMillis / 1000,
      until: period.untilMillis / 1000
    })),
    panels: panelsOf(report)
  }).replaceAll("<", "\\u003c")

export const pageOf = (report: Report): string => {
  // A browser hashes a script after it has made its line ends alike.
  const code = `${fromLibrary("uPlot.iife.min.js")}\n${script}`.replace(/\r\n?/g, "\n")
  const hash = createHash("sha256").update(code).digest("base64")
  const names = report.variants.map(
    (variant) => `<div>${tag("h2", variant.name)}${tag("p", headlineOf(variant))}</div>`
  )
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-${hash}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
${tag("title", report.name)}
<style>${fromLibrary("uPlot.min.css")}${style}</style>
</head>
<body style="--variants: ${report.variants.length}">
<header>
${tag("h1", report.name)}
${report.description === null ? "" : tag("p", report.description)}
<p class="facts">${escape(factsOf(report))}. Every variant meets the same requests.</p>
</header>
<div id="charts"><div class="row names">${names.join("")}</div></div>
${tablesOf(report).map(tableOf).join("\n")}
${expectationsOf(report)}
<div id="tip" role="tooltip" hidden></div>
<script type="application/json" id="data">${dataOf(report)}</script>
<script>${code}</script>
</body>
</html>
`
}
