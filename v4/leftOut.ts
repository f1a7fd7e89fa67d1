/**
 * The tests that do not run on Effect 4, by reason. Files are globs, and tests are parts of their names.
 */
export const leftOut: ReadonlyArray<{ reason: string; files?: Array<string>; tests?: Array<string> }> = [
  {
    reason: "They test Effect 3's own internals.",
    files: ["test/compat/**", "test/lib/pcg.test.ts"]
  },
  {
    reason: "They run the checkout or the built package in other processes. The package test covers Effect 4.",
    files: ["test/{package,examples,soak,cli}/**"]
  }
]
