/**
 * Sweeps `ConcurrencyLimit.adaptive()` over backends, service times and seeds on simulated time.
 *
 *     npx tsx test/bench/overload.ts [seeds] [pattern of rows] [--stage]
 *
 * It drives the gate and the rule directly; `--stage` goes through the real stage, which takes far longer.
 */
import { Effect } from "effect"
import { percentile, type Shape } from "../support/load.js"
import { type Backend, type Figures, playCore, playStage, type Scenario } from "../support/overload.js"

const [seeds = "4", pattern = ""] = process.argv.slice(2).filter((word) => word !== "--stage")
const play = process.argv.includes("--stage") ? (each: Scenario) => Effect.runPromise(playStage(each)) : playCore

const backends = [
  [5, 10],
  [5, 100],
  [5, 500],
  [20, 50],
  [20, 500],
  [60, 200],
  [200, 10],
  [200, 500]
].map(([workers, meanMillis]) => ({ workers, meanMillis }))
const shapes: ReadonlyArray<Shape> = ["constant", "exponential", "log-normal"]

/** A quick backend gets at most ten service times for each second of a span, which only makes its task harder. */
const span = ({ meanMillis }: Backend, seconds: number) => seconds * Math.min(1000, 10 * meanMillis)
/** A minute, or the time in which the backend can serve 6,000 calls. */
const measured = ({ meanMillis, workers }: Backend, fromMillis: number) => ({
  load: 3,
  fromMillis,
  toMillis: fromMillis + Math.min(60_000, (6000 * meanMillis) / workers)
})
const changed = (backend: Backend, change: Partial<Backend>) => {
  const to = { ...backend, ...change }
  return { change: { ...to, atMillis: span(backend, 30) }, ...measured(to, span(backend, 60)) }
}

const rows: Record<string, (backend: Backend) => Partial<Scenario> | undefined> = {
  overload: (b) => measured(b, span(b, 20)),
  "half speed": (b) => changed(b, { meanMillis: 2 * b.meanMillis }),
  "double workers": (b) => changed(b, { workers: 2 * b.workers }),
  "half workers": (b) => changed(b, { workers: Math.ceil(b.workers / 2) }),
  "double speed": (b) => changed(b, { meanMillis: b.meanMillis / 2 }),
  "after an hour": (b) => (b.workers / b.meanMillis <= 0.05 ? measured(b, 3_600_000) : undefined),
  "half load": (b) => ({ load: 0.5, fromMillis: span(b, 20), toMillis: span(b, 120) }),
  critical: (b) => ({ critical: true, ...measured(b, span(b, 20)) })
}

const passes = (row: string, { criticalServed, goodput, median, refused }: Figures) =>
  row === "half load" ? refused < 0.001 : row === "critical" ? criticalServed >= 0.99 : goodput >= 0.9 && median <= 2

for (const [row, scenarioOf] of Object.entries(rows).filter(([name]) => new RegExp(pattern).test(name))) {
  const table = {}
  for (const backend of backends.filter(scenarioOf)) {
    const all: Array<Figures> = []
    for (const shape of shapes) {
      for (let seed = 1; seed <= Number(seeds); seed++) {
        // Every other run has a timeout, past which the backend finishes work that nobody waits for.
        const timeoutMillis = seed % 2 === 0 ? 30 * backend.meanMillis : undefined
        all.push(await play({ ...backend, shape, seed, timeoutMillis, ...scenarioOf(backend) } as Scenario))
      }
    }
    const at = (name: keyof Figures, fraction: number) =>
      Number(
        percentile(
          all.map((figures) => figures[name] ?? NaN),
          fraction
        ).toFixed(3)
      )
    table[`${backend.workers} × ${backend.meanMillis} ms`] = {
      missed: `${all.filter((figures) => !passes(row, figures)).length}/${all.length}`,
      ...(row === "half load"
        ? { "most refused": at("refused", 1) }
        : row === "critical"
          ? { "least served": at("criticalServed", 0) }
          : {
              goodput: at("goodput", 0.5),
              "least goodput": at("goodput", 0),
              "least busy": at("busy", 0),
              median: at("median", 0.5),
              "worst median": at("median", 1)
            })
    }
  }
  console.log(row)
  console.table(table)
}
