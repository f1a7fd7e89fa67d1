/**
 * The tests that do not run on Effect 4, by reason. Files are globs, and tests are parts of their names.
 */
export const leftOut: ReadonlyArray<{ reason: string; files?: Array<string>; tests?: Array<string> }> = [
  {
    reason: "They test Effect 3's own internals.",
    files: ["test/lib/pcg.test.ts"]
  },
  {
    reason: "They check the repository or the packed package, for both majors at once.",
    files: ["test/package/**"]
  },
  {
    reason: "They run example applications that are written for Effect 3. What the manual shows of them runs on both.",
    files: ["test/examples/*.test.ts"]
  },
  {
    reason: "Effect 4 has no fiber refs, and no HttpRouter.use.",
    tests: ["fiber refs", "in HttpRouter.use"]
  },
  {
    reason: "Effect 4 batches in another way, which test/v4/batching.test.ts covers.",
    tests: ["a write in a batch of requests"]
  },
  {
    reason: "Deadline.clear frees a fiber only from around its fork, as docs/effect-4.md says.",
    tests: ["frees work that is cleared and then forked", "lets background work under Deadline.clear queue"]
  },
  {
    reason: "They are slow, and drive algorithms that use no Effect.",
    files: [
      "test/{fleet,redis}/differential.slow.test.ts",
      "test/stages/rate-limit/evicted.slow.test.ts",
      "test/stages/concurrency/adaptive/latencyRule.slow.test.ts"
    ],
    tests: ["in three of four runs of a sweep"]
  }
]
