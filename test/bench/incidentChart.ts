/**
 * Draws docs/incident.png, the top of the page that `simulate incident --html` writes. It needs `chromium`.
 *
 *   npx tsx test/bench/incidentChart.ts
 */
import * as Effect from "effect/Effect"
import { pageOf } from "../../src/cli/simulate/page.js"
import * as Scenario from "../../src/simulator/Scenario.js"
import { launchChromium } from "../support/chromium.js"

const MARGIN = 20
const PANELS = 4

const report = await Effect.runPromise(Effect.flatMap(Scenario.builtIn("incident"), Scenario.run))
const browser = await launchChromium()
try {
  const page = await browser.newPage({ offline: true, viewport: { width: 1300, height: 1200 }, deviceScaleFactor: 1.5 })
  await page.setContent(pageOf(report))
  const top = (await page.locator(".names").boundingBox())!
  const last = (await page
    .locator(".panel")
    .nth(PANELS - 1)
    .boundingBox())!
  const clip = {
    x: top.x - MARGIN,
    y: top.y - MARGIN / 2,
    width: top.width + 2 * MARGIN,
    height: last.y + last.height - top.y + MARGIN
  }
  await page.screenshot({ path: "docs/incident.png", clip })
} finally {
  await browser.close()
}
