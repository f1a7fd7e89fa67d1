/**
 * Many calls may share one long-lived signal, and Node warns of a leak at its eleventh listener. So they share one.
 */

const tasksOf = new WeakMap<AbortSignal, Set<() => void>>()

function runTasks(this: AbortSignal): void {
  for (const task of tasksOf.get(this) ?? []) task()
}

/** Runs `task` when the signal aborts, or now if it has. The result stops listening. */
export const onAbort = (signal: AbortSignal, task: () => void): (() => void) => {
  const tasks = tasksOf.get(signal) ?? new Set()
  if (tasks.size === 0) signal.addEventListener("abort", runTasks)
  tasksOf.set(signal, tasks.add(task))
  if (signal.aborted) task()
  return () => {
    if (tasks.delete(task) && tasks.size === 0) signal.removeEventListener("abort", runTasks)
  }
}
