import * as Effect from "effect/Effect"
import * as Scheduler from "effect/Scheduler"
import type { AnyFiber } from "./fiber.js"

const MOST_TASKS_AT_ONCE = 100

export class EagerScheduler {
  readonly #scheduler: Scheduler.Scheduler
  #tasks: Array<() => void> | undefined
  #room = 0

  constructor({ cache: { scheduler }, currentDispatcher }: AnyFiber) {
    const dispatcher: Scheduler.SchedulerDispatcher = {
      scheduleTask: (task, priority) => {
        if (this.#tasks !== undefined && this.#room-- > 0) this.#tasks.push(task)
        else currentDispatcher.scheduleTask(task, priority)
      },
      flush: () => currentDispatcher.flush()
    }
    this.#scheduler = {
      executionMode: scheduler.executionMode,
      shouldYield: (fiber) => scheduler.shouldYield(fiber),
      makeDispatcher: () => dispatcher
    }
  }

  provide<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.provideService(effect, Scheduler.Scheduler, this.#scheduler)
  }

  runNow(wake: () => void): void {
    if (this.#tasks !== undefined) return wake()
    const tasks: Array<() => void> = (this.#tasks = [])
    this.#room = MOST_TASKS_AT_ONCE
    wake()
    for (const task of tasks) task()
    this.#tasks = undefined
  }
}
