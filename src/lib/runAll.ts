/** Work that calls `done` once when it has ended, perhaps before it returns. */
export type Task = (done: () => void) => void

/** Starts tasks in order, and calls `done` when all have ended. */
export const runAll = (tasks: ReadonlyArray<Task>, done: () => void): void => {
  let pending = tasks.length + 1
  const finish = () => {
    if (--pending === 0) done()
  }
  for (const task of tasks) task(finish)
  finish()
}
