/**
 * The modules that a bundle may hold if its program uses only `Timeout`. Before you add one, see whether the stage that
 * needs it can bring it, or `kernel/failureRules.ts`. A twin in `compat/v4` goes by the name of its original.
 */
export const smallBundle = {
  compat: "assume asyncHooks batching checkFibers clock fiber forks joinSteps metric onExit regions stream",
  "compat/effect": "Cause Duration Effect ExecutionStrategy Fiber",
  kernel:
    "attempt bareEngine callReporter callState callView chain childFiber classify context controls deadline dependencies " +
    "errors errorText eventStream health hostClock hostTimers lastErrors latencies openResult optionKinds options origin " +
    "pause policy policyState readFields repeats scoped series time timedOut timedOutError unknownFacts verdict work",
  "kernel/diagnosis": "basic chain network",
  lib: "linkedList nearest pauseLog percentile recentMap shortKey status",
  "stages/timeout": "Timeout adaptive within"
}
