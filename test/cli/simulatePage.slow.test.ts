import { Effect } from "effect"
import { Scenario } from "effect-resilience/testing"
import { mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { pathToFileURL } from "node:url"
import type { Browser } from "playwright-core"
import { afterAll, beforeAll, describe, expect, it } from "vitest"
import { pageOf } from "../../src/cli/simulate/page.js"
import { hasBinary } from "../support/binary.js"
import { launchChromium } from "../support/chromium.js"

describe.skipIf(!hasBinary("chromium"))("the page of a simulation", () => {
  let browser: Browser
  let folder: string
  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), "page-"))
    browser = await launchChromium()
  })
  afterAll(async () => {
    await browser.close()
    rmSync(folder, { recursive: true })
  })

  /** `troubles` gathers errors, dialogs and any request but the one for the page. */
  const open = async (scenario: Scenario.Scenario) => {
    const file = join(folder, "report.html")
    writeFileSync(file, pageOf(await Effect.runPromise(Scenario.run(scenario))))
    const page = await browser.newPage({ offline: true, viewport: { width: 1200, height: 900 } })
    const url = pathToFileURL(file).href
    const troubles: Array<string> = []
    page.on("request", (request) => request.url() === url || troubles.push(request.url()))
    page.on("pageerror", (error) => troubles.push(error.message))
    page.on("console", (message) => message.type() === "error" && troubles.push(message.text()))
    await page.goto(url)
    return { page, troubles }
  }

  it("works offline, with variants side by side, the fault shaded, and values on hover", async () => {
    const { page, troubles } = await open(await Effect.runPromise(Scenario.builtIn("incident")))
    const plots = page.locator(".panel").first().locator(".u-over")
    const [left, right] = [(await plots.nth(0).boundingBox())!, (await plots.nth(1).boundingBox())!]
    expect([right.y, right.width, right.x > left.x + left.width]).toEqual([left.y, left.width, true])

    await plots.nth(0).hover({ position: { x: (12.5 / 15) * left.width, y: 50 } })
    expect(await page.locator("#tip tr").allInnerTexts()).toEqual([
      "12 to 13 s\tnaive\tpolicies\tauto",
      "succeeded\t0\t15\t15",
      "sent\t15\t15\t15"
    ])
    const cursors = await Promise.all([0, 1].map((at) => plots.nth(at).locator(".u-cursor-x").boundingBox()))
    expect(cursors[1]!.x - right.x).toBeCloseTo(cursors[0]!.x - left.x, 0)

    const canvas = page.locator("canvas").first()
    const origin = (await canvas.boundingBox())!
    const isShaded = (second: number) =>
      canvas.evaluate(
        (element: HTMLCanvasElement, [x, y]) => element.getContext("2d")!.getImageData(x!, y!, 1, 1).data[0]! > 200,
        [left.x - origin.x + (second / 15) * left.width, left.y - origin.y + 0.55 * left.height]
      )
    expect([await isShaded(5.3), await isShaded(7.7), await isShaded(8.3)]).toEqual([true, true, false])
    expect(troubles).toEqual([])
  })

  it("keeps hostile names as text", async () => {
    const name = `</script></title><!--<script><img src=x onerror="document.title='run'">$&'\u2028`
    const { page, troubles } = await open({
      name,
      description: name,
      duration: "2 seconds",
      services: { [name]: { workers: 1, latency: 20, calls: ["db"] }, db: {} },
      load: [
        { service: name, name, rate: 50 },
        { service: "db", rate: 5 }
      ],
      faults: [{ kind: "slow", service: name, from: 500, until: 1000, factor: 2 }],
      variants: { [name]: {} },
      expect: [{ metric: "queue", service: name, max: 0 }]
    })
    await page.locator(".u-over").nth(1).hover()
    for (const selector of ["title", "h1", ".names h2", "#tip th >> nth=1"]) {
      expect(await page.locator(selector).textContent()).toBe(name)
    }
    expect([await page.locator("img").count(), await page.locator("script").count(), troubles]).toEqual([0, 2, []])
  })

  it("draws a scenario in which nothing happens", async () => {
    const { page, troubles } = await open({ duration: 1, services: { api: {} }, load: [{ service: "api", rate: 0 }] })
    expect([await page.locator("canvas").count(), troubles]).toEqual([1, []])
  })
})
