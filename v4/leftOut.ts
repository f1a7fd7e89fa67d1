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
  },
  {
    reason: "Effect 4 has no fiber refs, and no HttpRouter.use.",
    tests: ["fiber refs", "in HttpRouter.use"]
  },
  {
    reason: "The behaviour differs, as docs/effect-4.md says.",
    tests: [
      "a write in a batch of requests",
      "nothing is sent after the deadline, even by",
      "the cause of a RequestError",
      "frees work that is cleared and then forked",
      "round a plain client retries until the first chunk",
      "round a wrapped client retries until the first chunk"
    ]
  },
  {
    reason: "They are written with a part of Effect 3 that has another form in Effect 4, and no adapter.",
    tests: [
      "with HttpApi",
      "HttpApi still encodes its declared errors",
      "an error that an endpoint declares",
      "a WebSocket says nothing",
      "xForwardedHeaders",
      "in a cache whose look-up clears it",
      "bounds each later gap by idleTimeout",
      "makes a bad setting a typed error",
      "takes any Schedule, with its services",
      "reads the real environment"
    ]
  }
]
