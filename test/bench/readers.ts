/**
 * The CPU time of a call while 300 idle readers wait on another policy's events, against none. Long-lived fibers change
 * where V8 allocates for the rest of the process, so each figure comes from a process of its own. The work alone,
 * beside readers of a plain queue, shows how much of the change is Effect's.
 */
import { execFileSync } from "node:child_process"
import { setTimeout } from "node:timers/promises"
import { cpuMillis, load } from "./majors.js"
import { printRatio, race } from "./race.js"

const READERS = 300
const PROCESSES = 3

const measure = async (major: 3 | 4, contender: string, readers: number) => {
  const { Effect, inEffect, ours, Queue, Stream, ...calls } = await load(major)
  const events =
    contender === "five"
      ? Effect.runSync(ours.Policy.make([ours.Timeout.make(1000)], { name: "other" })).events
      : Stream.unwrap(Effect.map(Queue.sliding(1024), (queue) => Stream.fromQueue(queue)))
  for (let reader = 0; reader < readers; reader++) Effect.runFork(Stream.runDrain(events))
  await setTimeout(100)
  return (
    await race({ call: inEffect(calls[contender]) }, { count: contender === "five" ? 5000 : 50_000, now: cpuMillis })
  ).call
}

const inProcess = (...args: Array<string | number>) =>
  Number(execFileSync(process.execPath, [...process.execArgv, process.argv[1], "measure", ...args.map(String)]))

const [command, major, contender, readers] = process.argv.slice(2)
if (command === "measure") {
  process.stdout.write(String(await measure(Number(major) as 3 | 4, contender, Number(readers))), () => process.exit())
} else {
  for (const each of [3, 4]) {
    for (const [name, label, atMost] of [
      ["five", "five stages", 1.3],
      ["work", "the work alone", undefined]
    ] as const) {
      const pairs = Array.from({ length: PROCESSES }, () => [inProcess(each, name, READERS), inProcess(each, name, 0)])
      const best = (side: number) => Math.min(...pairs.map((pair) => pair[side]))
      printRatio(`Effect ${each}, ${label}: ${READERS} idle readers / none`, best(0), best(1), atMost)
    }
  }
}
