/**
 * The `chromium` on the `PATH`, headless, and with none of its own traffic.
 */
import { execFileSync } from "node:child_process"
import { type Browser, chromium } from "playwright-core"

export const launchChromium = (): Promise<Browser> =>
  chromium.launch({
    executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-background-networking"],
    // Its sandbox refuses to start as root.
    chromiumSandbox: process.getuid?.() !== 0
  })
