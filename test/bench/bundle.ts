/**
 * The minified size of a bundle that uses only `Timeout`, and what it adds of Effect to a program that runs an effect.
 */
import { build } from "esbuild"
import { placeBuildForFour } from "./majors.js"

const kB = (bytes: number) => `${(bytes / 1000).toFixed(0)} kB`

/** The bytes of the bundle that come from files whose path matches. */
const bundle = async (resolveDir: string, code: string) => {
  const contents = `import * as Effect from "effect/Effect"; Effect.runFork(Effect.void); ${code}`
  const options = { bundle: true, format: "esm", minify: true, write: false, metafile: true } as const
  // The repository's `paths` would lead to the source.
  const { metafile } = await build({ ...options, tsconfigRaw: {}, stdin: { contents, resolveDir } })
  const inputs = Object.entries(Object.values(metafile.outputs)[0].inputs)
  return (paths: RegExp) => inputs.reduce((sum, [path, input]) => sum + (paths.test(path) ? input.bytesInOutput : 0), 0)
}

const OURS = /^(v4\/)?dist\//
const OF_EFFECT = /node_modules\//

placeBuildForFour()
for (const [major, folder] of [
  [3, "."],
  [4, "v4"]
] as const) {
  const bare = await bundle(folder, "")
  const timeout = await bundle(folder, 'import { Timeout } from "./dist/index.js"; console.log(Timeout.make)')
  const listed = await bundle(folder, 'import { Policy, Timeout } from "./dist/index.js"; console.log(Policy, Timeout)')
  console.log(
    `Effect ${major}: our own code ${kB(timeout(OURS))}, or ${kB(listed(OURS))} with Policy; ` +
      `more of Effect ${kB(timeout(OF_EFFECT) - bare(OF_EFFECT))}, or ${kB(listed(OF_EFFECT) - bare(OF_EFFECT))}`
  )
}
