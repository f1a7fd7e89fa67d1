/**
 * Changes a private part in Effect's own code, as a later release might, and starts a program on the result.
 */
import { build } from "esbuild"
import { fileURLToPath } from "node:url"
import { runInNewContext } from "node:vm"
import { getCurrentVersion } from "effect/ModuleVersion"
import { beforeAll, describe, expect, it } from "vitest"
import { PRIVATE_MEMBERS } from "../../src/compat/fiber.js"
import { isEffect4 } from "../support/major.js"

const program = `
import { ConcurrencyLimit, Policy, RateLimit, Timeout } from "../../src/index.js"
import { PromisePolicy } from "../../src/promise/index.js"
import * as HttpClientPolicy from "../../src/http/HttpClientPolicy.js"
import * as HttpClient from "${isEffect4 ? "effect/http" : "@effect/platform"}/HttpClient"
import * as Effect from "effect/Effect"

globalThis.main = async (work) => {
  const stages = [Timeout.make("1 minute"), RateLimit.make({ limit: 9, per: 1000 }), ConcurrencyLimit.make({ limit: 1 })]
  const policy = PromisePolicy.make(Policy.make(stages))
  await policy.snapshot()
  HttpClientPolicy.wrap(HttpClient.make(() => Effect.never), Effect.runSync(Timeout.make(1)))
  return policy.execute(work)
}

globalThis.loneTimeout = async (work) =>
  Effect.runPromise(Effect.flatMap(Timeout.make("1 minute"), (timeout) => timeout(Effect.sync(work))))`

/** Each names a change, with the text that it replaces in Effect and the replacement. */
const renamed = (name) => [`${name} is renamed`, new RegExp(`\\b${name}\\b`, "g"), `${name}Renamed`]
const changes = isEffect4
  ? [
      ...[...PRIVATE_MEMBERS.filter((name) => name !== "interruptible"), "runLoop", "setContext"].map(renamed),
      ["interruptible is renamed", /(?<=\b(?:this|fiber\d*|parentRuntime))\.interruptible\b/g, ".interruptibleRenamed"],
      ...["args", "successCont", "failureCont"].map((key) => [`the key ${key} is renamed`, `}/${key}\``, "}/renamed`"]),
      ["a fork forgets its parent", /child\._parent = parentRuntime/g, ""],
      [
        "a root fiber starts later",
        /\bfiber(\d*)\.evaluate\(effect(\d*)\);\s+if \(!fiber/g,
        "fiber$1.yieldNow(effect$2); if (!fiber"
      ],
      ["a snapshot keeps its own reader", /\bhooks\.get\(/g, "Object.getPrototypeOf(hooks).get?.("]
    ]
  : [
      ...PRIVATE_MEMBERS.filter((name) => !["scope", "currentRuntimeFlags", "start", "resume"].includes(name)).map(
        renamed
      ),
      ...["runLoop", "refreshRefCache", "setFiberRef"].map(renamed),
      ["currentRuntimeFlags is renamed", /(?<=this\.|^  )currentRuntimeFlags\b/gm, "flags"],
      ["a handler is called without its instruction", /cont\d*\.effect_instruction_i2(?=\(value)/g, "(0, $&)"],
      ["scope is renamed", /\bscope\(\)/g, "forkScope()"],
      ["start is renamed", /(?<=fiberRuntime\d*\.|^  )start\((?=effect)/gm, "begin("],
      ["a fork scope hides its fiber", /(?<=fiberId;\s+)parent;|this\.parent = parent;(?=\s+}\s+add)/g, "owner;"],
      ["the ref of a batch has another key", /FiberRef\/currentRequestMap/g, "FiberRef/requests"],
      ["the ref of a fork scope has another key", /FiberRef\/currentForkScopeOverride/g, "FiberRef/forkScope"],
      ["resume is renamed", /(?<=[fF]iber\w*\.|^  )resume\((?=effect)/gm, "carryOn("],
      ["start leaves a fiber to the scheduler", /(?<=^  start\(effect\d*\) {\s+if \()!this._running/gm, "false"],
      [
        "a fiber is made with other arguments",
        /(?<=constructor\((?=\w+, fiberRefs0)|new FiberRuntime\()(\w+), (\w+)/g,
        "$2, $1"
      ],
      ["a snapshot keeps its own reader", /\bhook\.get\(\)/g, "Object.getPrototypeOf(hook).get?.()"]
    ]

const httpChanges = [
  ...["preprocess", "postprocess", "arrayBufferBody"].map(renamed),
  ["a response's source is renamed", /this\.source\b/g, "this.origin"],
  ["a wrapped response is renamed", /this\.original\b|^  original;/gm, (text) => text.replace("original", "inner")],
  ["the scope of a request has another key", /HttpClient\/(scopedRequests|RequestScope)/g, "HttpClient/scopes"]
]

describe(`a program on Effect ${getCurrentVersion()}`, () => {
  /** The bundle, cut where each module begins. */
  let modules

  beforeAll(async () => {
    const stdin = { contents: program, resolveDir: fileURLToPath(new URL(".", import.meta.url)) }
    const { outputFiles } = await build({ stdin, bundle: true, write: false, platform: "node", format: "cjs" })
    modules = outputFiles[0].text.split(/^(?=\/\/ \S+\.[jt]s$)/m)
  })

  const start = (change, work, entry = "main") => {
    const code = modules
      .map((text) => (/^\S+ \S*node_modules\/(effect|@effect\/platform)\//.test(text) ? change(text) : text))
      .join("")
    const host = {
      process,
      performance,
      console,
      queueMicrotask,
      AbortController,
      TextEncoder,
      TextDecoder,
      URL,
      Headers
    }
    const timers = { setTimeout, clearTimeout, setInterval, clearInterval, setImmediate, clearImmediate }
    return { code, result: runInNewContext(`${code}\n${entry}`, { ...host, ...timers })(work) }
  }

  it("runs as Effect is", async () => {
    const { result } = start(
      (text) => text,
      () => "ran"
    )
    expect(await result).toBe("ran")
  })

  const expectStop = (entry) => async (_, pattern, replacement) => {
    let hasRun = false
    const { code, result } = start(
      (text) => text.replace(pattern, replacement),
      () => (hasRun = true),
      entry
    )
    const error = await result.catch((reason) => reason)
    expect(code === modules.join(""), "the change found nothing to replace").toBe(false)
    expect(error.message).toContain(`effect-resilience does not work with Effect ${getCurrentVersion()}`)
    expect(hasRun).toBe(false)
  }

  it.each([...changes, ...httpChanges])("stops before any work, and names that version, if %s", expectStop("main"))

  // Only the promise entry, gauges and `Deadline.clear` use these.
  const unused = /^(runLoop|refreshRefCache|setFiberRef|setContext) |^a (snapshot|fork scope hides|fork forgets)/
  it.each(changes.filter(([name]) => !unused.test(name)))("stops a lone Timeout too, if %s", expectStop("loneTimeout"))
})
