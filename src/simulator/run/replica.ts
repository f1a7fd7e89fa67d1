/**
 * One copy of a simulated service: its workers and its queue, as its faults come and go. It knows nothing of policies.
 */
import type { Cancel, SetTimer } from "../../kernel/time.js"
import { LinkedList, type Node } from "../../lib/linkedList.js"
import type { ServicePlan } from "../scenario/services.js"
import { drawWork, type Phase } from "./faults.js"
import type { Luck } from "./random.js"

/** A tolerance, so that rounding does not refuse a call that is just in time. */
const ROUNDING_MILLIS = 1e-6

/** One call's use of a replica. */
export class Job {
  /** Set while it waits for a worker. */
  inQueue: Node<Job> | undefined
  /** Set while it does its own work. After that it keeps its worker until it is released. */
  cancelWork: Cancel | undefined
  startedAt = 0
  workMillis = 0
  hasCrashed = false

  constructor(
    readonly luck: Luck,
    readonly onStart: () => void,
    readonly onWorked: (failure?: string) => void
  ) {}
}

export class Replica {
  phase: Phase
  readonly freezes: ReadonlyArray<Phase>
  readonly #queue = new LinkedList<Job>()
  readonly #busy = new Set<Job>()

  constructor(
    private readonly service: ServicePlan,
    readonly phases: ReadonlyArray<Phase>,
    private readonly now: () => number,
    private readonly setTimer: SetTimer
  ) {
    this.phase = phases[0]!
    this.freezes = phases.filter(({ isFrozen }) => isFrozen)
  }

  /** Call it at time 0. */
  scheduleFaults(): void {
    for (const phase of this.phases.slice(1)) {
      this.setTimer(phase.fromMillis, () => {
        this.phase = phase
        if (phase.isDown) this.#crash()
        this.#startQueued()
      })
    }
  }

  /** Takes a call from the quotas and gives 0, or else gives the wait until there is room for one. */
  takeQuota(): number {
    const { quotas } = this.phase
    if (quotas.length === 0) return 0
    const now = this.now()
    const waitMillis = Math.max(0, ...quotas.map(({ nextTokenAt }) => nextTokenAt - now))
    if (waitMillis > ROUNDING_MILLIS) return waitMillis
    for (const quota of quotas) quota.take(now)
    return 0
  }

  submit(job: Job): void {
    if (this.phase.isDown) job.onWorked("Down")
    else if (this.#busy.size < this.phase.workers) this.#start(job)
    else if (this.#queue.size >= this.service.queue) job.onWorked("QueueFull")
    else job.inQueue = this.#queue.push(job)
  }

  /** Frees whatever the job holds, at whichever point it is. */
  release(job: Job): void {
    this.#remove(job)
    this.#startQueued()
  }

  #start(job: Job): void {
    this.#busy.add(job)
    const now = (job.startedAt = this.now())
    job.onStart()
    const { fails, millis, reason = "Failed" } = drawWork(this.service, this.phase, job.luck)
    const finish = () => {
      job.cancelWork = undefined
      job.workMillis = millis
      job.onWorked(fails ? reason : undefined)
    }
    let delayMillis = millis
    for (const { fromMillis, untilMillis } of this.freezes) {
      if (untilMillis > this.phase.untilMillis && fromMillis < now + delayMillis)
        delayMillis += untilMillis - fromMillis
    }
    if (delayMillis > 0) job.cancelWork = this.setTimer(delayMillis, finish)
    else finish()
  }

  #remove(job: Job): void {
    if (job.inQueue !== undefined) this.#queue.remove(job.inQueue)
    if (job.cancelWork !== undefined) job.workMillis = this.now() - job.startedAt
    job.cancelWork?.()
    job.inQueue = job.cancelWork = undefined
    this.#busy.delete(job)
  }

  #startQueued(): void {
    while (this.#queue.first !== undefined && this.#busy.size < this.phase.workers) {
      const job = this.#queue.first.value
      this.#remove(job)
      this.#start(job)
    }
  }

  #crash(): void {
    const lose = (job: Job) => {
      const isAwaited = job.inQueue !== undefined || job.cancelWork !== undefined
      this.#remove(job)
      job.hasCrashed = true
      if (isAwaited) job.onWorked("Down")
    }
    while (this.#queue.first !== undefined) lose(this.#queue.first.value)
    for (const job of this.#busy) lose(job)
  }
}
