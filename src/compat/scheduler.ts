/**
 * Effect 3 resumes a fiber on a later turn of its scheduler. This one can resume it at once instead.
 * `test/compat/scheduler.test.ts` names what is assumed.
 */
import * as Effect from "effect/Effect"
import type * as Scheduler from "effect/Scheduler"
import type { AnyFiber } from "./fiber.js"

/** A fiber that only ever yields must not hold up the caller of `runNow`. */
const MOST_TASKS_AT_ONCE = 100

/** Outside `runNow`, it passes its tasks on to the scheduler of the fiber that it was made from. */
export class EagerScheduler {
  readonly scheduler: Scheduler.Scheduler
  #tasks: Array<Scheduler.Task> | undefined
  #room = 0

  constructor({ currentScheduler }: AnyFiber) {
    this.scheduler = {
      shouldYield: (fiber) => currentScheduler.shouldYield(fiber),
      scheduleTask: (task, priority, fiber) => {
        if (this.#tasks !== undefined && this.#room-- > 0) this.#tasks.push(task)
        else currentScheduler.scheduleTask(task, priority, fiber)
      }
    }
  }

  /** Runs an effect, and what it forks, on this scheduler. */
  provide<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.withScheduler(effect, this.scheduler)
  }

  /** Calls `wake`, and runs the fibers that it starts or resumes until they all wait again. */
  runNow(wake: () => void): void {
    if (this.#tasks !== undefined) return wake()
    const tasks: Array<Scheduler.Task> = (this.#tasks = [])
    this.#room = MOST_TASKS_AT_ONCE
    wake()
    for (const task of tasks) task()
    this.#tasks = undefined
  }
}
