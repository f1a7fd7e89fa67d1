/**
 * One copy of a simulated service: its workers, its queue, and what the faults do to them. It knows nothing of policies.
 */
import { type HeapItem, MinHeap } from "../../lib/minHeap.js"
import type { Cancel, SetTimer } from "../../kernel/time.js"
import { type Chance, happens } from "./random.js"
import type { FaultPlan, ServicePlan } from "../scenario/services.js"

/** One call's use of a replica. */
export class Job implements HeapItem {
  rank = 0
  position = 0
  /** A job that is `calling` has done its own work, and keeps its worker. */
  state: "outside" | "queued" | "working" | "calling" = "outside"
  startedAt = 0
  workMillis = 0
  cancelTimer: Cancel | undefined
  /** Whether the replica went down under it. */
  isLost = false

  constructor(
    readonly chance: Chance,
    readonly onStart: () => void,
    readonly onWorked: (failure?: "Failed" | "Down" | "QueueFull") => void
  ) {}
}

export class Replica {
  readonly #faults = new Set<FaultPlan>()
  readonly #queue = new MinHeap<Job>()
  readonly #busy = new Set<Job>()
  #queued = 0
  #serial = 0
  #workers: number

  isDown = false

  constructor(
    private readonly service: ServicePlan,
    private readonly now: () => number,
    private readonly setTimer: SetTimer
  ) {
    this.#workers = service.workers
  }

  submit(job: Job): void {
    if (this.isDown) return job.onWorked("Down")
    if (this.#busy.size < this.#workers) return this.#start(job)
    if (this.#queued >= this.service.queue) return job.onWorked("QueueFull")
    job.state = "queued"
    job.rank = this.#serial++
    this.#queue.add(job)
    this.#queued++
  }

  /** Frees whatever the job holds, at whichever point it is. */
  release(job: Job): void {
    this.#evict(job)
    this.#fill()
  }

  setFault(fault: FaultPlan, isOn: boolean): void {
    if (isOn) this.#faults.add(fault)
    else this.#faults.delete(fault)
    const faults = [...this.#faults]
    this.#workers = Math.min(this.service.workers, ...faults.map(({ workers }) => workers))
    this.isDown = faults.some(({ kind }) => kind === "down")
    if (this.isDown) this.#crash()
    this.#fill()
  }

  #start(job: Job): void {
    const { errors, latency, tail } = this.service
    const { chance } = job
    this.#busy.add(job)
    job.state = "working"
    job.startedAt = this.now()
    job.onStart()

    let draw = tail !== undefined && happens(chance, tail.share) ? tail.latency : latency
    let factor = 1
    let fails = happens(chance, errors)
    for (const fault of this.#faults) {
      if (fault.kind === "failing" && !happens(chance, fault.share)) continue
      draw = fault.latency ?? draw
      factor *= fault.factor
      fails ||= fault.kind === "failing"
    }
    const workMillis = draw(chance) * factor
    const finish = () => {
      job.state = "calling"
      job.workMillis = workMillis
      job.onWorked(fails ? "Failed" : undefined)
    }
    if (workMillis > 0) job.cancelTimer = this.setTimer(workMillis, finish)
    else finish()
  }

  #evict(job: Job): void {
    if (job.state === "queued") {
      this.#queue.remove(job)
      this.#queued--
    } else if (job.state === "working") {
      job.cancelTimer?.()
      job.workMillis = this.now() - job.startedAt
    }
    this.#busy.delete(job)
    job.state = "outside"
  }

  #fill(): void {
    while (this.#queued > 0 && this.#busy.size < this.#workers) {
      const job = this.#queue.at(0)!
      this.#evict(job)
      this.#start(job)
    }
  }

  #crash(): void {
    const lose = (job: Job) => {
      const isWaitingOnUs = job.state !== "calling"
      this.#evict(job)
      job.isLost = true
      if (isWaitingOnUs) job.onWorked("Down")
    }
    while (this.#queued > 0) lose(this.#queue.at(0)!)
    for (const job of this.#busy) lose(job)
  }
}
