import type { Level } from "../../kernel/priority.js"
import type { Luck } from "./random.js"

/** One user's request, which every call that is made for it shares. */
export interface Request extends Luck {
  readonly load: number
  readonly sentAt: number
  readonly isScored: boolean
  readonly key: string
  readonly cost: number
  readonly priority: Level
  attempts: number
}
