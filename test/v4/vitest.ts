/**
 * What the tests use of `@effect/vitest`, on Effect 4. That package's own release for Effect 4 needs vitest 5.
 */
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as TestClock from "effect/testing/TestClock"
import * as Vitest from "vitest"

export * from "vitest"

type Work = Effect.Effect<unknown, unknown, Scope.Scope>

const tester = (prepare: (work: Work) => Work) => {
  const run = (work: () => Work, { signal }: Vitest.TestContext) =>
    Effect.runPromise(Effect.asVoid(Effect.scoped(prepare(Effect.scoped(Effect.suspend(work))))), { signal })
  const on =
    (it: Vitest.TestAPI["skip"]) => (name: string, body: (context: Vitest.TestContext) => Work, timeout?: number) =>
      it(name, (context) => run(() => body(context), context), timeout)
  const each =
    <A>(cases: ReadonlyArray<A>) =>
    (name: string, body: (each: A) => Work, timeout?: number) =>
      Vitest.it.for(cases)(name, timeout === undefined ? {} : { timeout }, (one, context) =>
        run(() => body(one), context)
      )
  return Object.assign(on(Vitest.it), { each, skipIf: (condition: unknown) => on(Vitest.it.skipIf(condition)) })
}

const live = tester((work) => work)
const simulated = tester(Effect.provide(TestClock.layer({ warningDelay: "1 hour" })))

export const it = Object.assign(Vitest.it, { effect: simulated, scoped: simulated, live, scopedLive: live })
