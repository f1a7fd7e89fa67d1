/**
 * The peak memory of a replay of a million requests: a day of 10,000 keys, with an outage of a minute.
 *
 *   npm run bench -- replay
 */
import { spawnSync } from "node:child_process"
import { appendFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"

const [ROWS, BATCH, DAY_MILLIS] = [1_000_000, 10_000, 86_400_000]
const folder = mkdtempSync(join(tmpdir(), "replay-"))
const [log, config] = [join(folder, "day.csv"), join(folder, "policies.yaml")]

const rowOf = (index: number): string => {
  const millis = (index * DAY_MILLIS) / ROWS
  const status = index % 97 === 0 || Math.abs(millis - DAY_MILLIS / 2) < 30_000 ? 503 : 200
  const time = new Date(Date.UTC(2026, 2, 2) + millis).toISOString()
  return `${time},${20 + ((index * 31) % 200)},${status},tenant-${index % 2 === 0 ? 0 : ((index * 7919) % 19_999) >> 1}\n`
}

writeFileSync(
  config,
  "services: { api: { overall_timeout: 2s, retry: { times: 2 }, rate_limit: { limit: 5, per: 1s } } }"
)
writeFileSync(log, "time,duration_ms,status,key\n")
for (let from = 0; from < ROWS; from += BATCH) {
  appendFileSync(log, Array.from({ length: BATCH }, (_, index) => rowOf(from + index)).join(""))
}

const measure = `process.on("exit", () => {
  const { maxRSS, userCPUTime } = process.resourceUsage();
  console.log("Peak memory", Math.round(maxRSS / 1024), "MiB; CPU", Math.round(userCPUTime / 1e6), "s")
})`
const node = ["--max-old-space-size=128", "--import", `data:text/javascript,${encodeURIComponent(measure)}`]
const command = ["dist/cli/main.js", "simulate", "--replay", log, "--config", config]
process.exitCode = spawnSync(process.execPath, [...node, ...command], { stdio: "inherit" }).status ?? 1
rmSync(folder, { recursive: true })
