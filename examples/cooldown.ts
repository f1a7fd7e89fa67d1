/**
 * A stage written outside the library, from its public imports. After a failure it holds calls back for a while: those
 * that can wait do, and the rest are refused. docs/stages.md goes through it.
 */
import { Duration, Effect, type Exit } from "effect"
import { Errors, type Policy, Stage } from "effect-resilience"

export const Cooldown = Stage.define({
  // #region describe
  name: "cooldown",
  meaning: "Holds calls back for a while after a failure.",
  outside: "concurrency",
  options: {
    pause: Stage.duration({ above: 0, required: true }, "How long calls are held back."),
    maxWait: Stage.duration({ default: 0, atMost: "pause" }, "The longest that a call waits for the end."),
    maxWaiting: Stage.integer({ min: 0, default: 100 }, "The most calls that wait at once.")
  },
  // #endregion
  refusals: [Errors.Throttled],
  events: {
    CoolingDown: Stage.event<{ readonly forMillis: number }>({
      counter: { name: "cooldowns_total", description: "Pauses after a failure" }
    })
  },
  explain: ({ maxWaitMillis, pauseMillis }) => ({
    waitMillis: maxWaitMillis,
    warnings: () =>
      pauseMillis > 60_000 ? [{ code: "long-cooldown", message: "One failure costs over a minute." }] : []
  }),
  create: (stage) =>
    Effect.sync(() => {
      let failedAt = -Infinity
      let waiting = 0
      const showWaiting = stage.reporter.gauge({ name: "cooldown_waiting", description: "Calls held back" })
      const leftMillis = (now: number) => Math.max(0, failedAt + stage.settings.pauseMillis - now)
      const count = (change: number) => Effect.sync(() => showWaiting((waiting += change)))

      // The refusal is in an effect of its own, so that the compiler can infer the errors of `run`.
      const admit = (call: Policy.Call): Effect.Effect<void, Errors.Throttled> => {
        const millis = leftMillis(call.now())
        if (millis === 0) return Effect.void
        const { maxWaiting, maxWaitMillis } = stage.settings
        return call.mayWait && waiting < maxWaiting && millis <= Math.min(maxWaitMillis, call.remainingMillis())
          ? Effect.acquireUseRelease(
              count(1),
              () => call.sleep(millis),
              () => count(-1)
            )
          : stage.reporter.refuse(call, Errors.Throttled, { retryAfter: Duration.millis(millis) })
      }

      const observe = (call: Policy.Call, exit: Exit.Exit<unknown, unknown>) =>
        call.whenReleased(exit, (verdict) => {
          if (verdict !== "transient" && verdict !== "failure") return
          failedAt = call.now()
          stage.reporter.emit(call, { _tag: "CoolingDown", forMillis: stage.settings.pauseMillis })
        })

      stage.onReload()
      return stage.policy<Errors.Throttled>({
        cooperative: true,
        state: (now) => ({ leftMillis: leftMillis(now), waiting }),
        run: (next, call) =>
          Effect.andThen(
            admit(call),
            Effect.onExit(next(call), (exit) => Effect.sync(() => observe(call, exit)))
          )
      })
    })
})
