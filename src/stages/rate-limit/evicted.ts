/**
 * What evicted keys have spent of their calendar quotas. A quota lasts up to a month, so without this a flood of other
 * keys would give a key a new one.
 *
 * Keys are kept as digests, in tables of a fixed size. When a digest's group of slots is full, the least amount is
 * merged into the group's floor, which counts for every key that is not found. So no key's spending is understated.
 */
import type { Key } from "../../lib/keyTable.js"
import { digestOf, shortKey } from "../../lib/shortKey.js"
import { CalendarWindow } from "./algorithms/calendarWindow.js"
import type { Limits, Usage } from "./algorithms/limits.js"

const GROUPS = 2 ** 16
/** The first slot of a group is its floor. */
const GROUP_SLOTS = 9

/** The keys of one kind of period and one unit. */
class Table {
  readonly #digests = new Int32Array(GROUPS * GROUP_SLOTS)
  readonly #amounts = new Float64Array(GROUPS * GROUP_SLOTS)
  readonly #endsAt = new Float64Array(GROUPS * GROUP_SLOTS)

  get(key: string, now: number): number {
    const { floor, own } = this.#find(key)
    return this.#amountIn(own ?? floor, now)
  }

  set(key: string, amount: number, endsAt: number, now: number): void {
    const { digest, floor, own } = this.#find(key)
    const slot = own ?? this.#freeSlot(floor, now)
    this.#digests[slot] = digest
    this.#amounts[slot] = amount
    this.#endsAt[slot] = endsAt
  }

  #find(key: string): { readonly digest: number; readonly floor: number; readonly own: number | undefined } {
    const [group = 0, digest = 0] = digestOf(key)
    const floor = (group & (GROUPS - 1)) * GROUP_SLOTS
    const index = this.#digests.subarray(floor + 1, floor + GROUP_SLOTS).indexOf(digest)
    return { digest, floor, own: index < 0 ? undefined : floor + 1 + index }
  }

  #amountIn(slot: number, now: number): number {
    return this.#endsAt[slot]! > now ? this.#amounts[slot]! : 0
  }

  #freeSlot(floor: number, now: number): number {
    let least = floor + 1
    for (let slot = least + 1; slot < floor + GROUP_SLOTS; slot++) {
      if (this.#amountIn(slot, now) < this.#amountIn(least, now)) least = slot
    }
    if (this.#amountIn(least, now) > 0) {
      this.#amounts[floor] = Math.max(this.#amountIn(floor, now), this.#amounts[least]!)
      this.#endsAt[floor] = Math.max(this.#endsAt[floor]!, this.#endsAt[least]!)
    }
    return least
  }
}

const tableNameOf = ({ rule }: CalendarWindow): string => `${rule.perMicros} ${rule.unit ?? ""}`

/** Its tables count in microseconds since 1970. */
export class EvictedQuotas {
  /** Each is made when it is first needed. */
  readonly #tables = new Map<string, Table>()

  get isEmpty(): boolean {
    return this.#tables.size === 0
  }

  /** It takes the key as `shortKey` gives it. */
  remember(key: string, limits: Limits, usage: Usage, now: number): void {
    // Of two limits that share a table, the one in force is written last.
    for (let index = limits.counted.length - 1; index >= 0; index--) {
      const meter = limits.counted[index]
      if (!(meter instanceof CalendarWindow)) continue
      const [name, used, epoch] = [tableNameOf(meter), limits.usedIn(index, usage, now), limits.epoch()]
      if (used > 0 && !this.#tables.has(name)) this.#tables.set(name, new Table())
      this.#tables.get(name)?.set(key, used, limits.fullAtIn(index, usage) + epoch, now + epoch)
    }
  }

  forget(key: Key, wallNow: number): void {
    if (key === undefined) return
    for (const table of this.#tables.values()) table.set(shortKey(key), 0, 0, wallNow)
  }

  /** Raises a usage to what its key had spent, in each quota that the limits `before` did not count already. */
  restore(key: Key, limits: Limits, usage: Usage, now: number, before?: Limits): void {
    if (key === undefined || this.isEmpty) return
    const known = before?.counted.filter((meter) => meter instanceof CalendarWindow).map(tableNameOf) ?? []
    for (const [index, meter] of limits.counted.entries()) {
      if (!(meter instanceof CalendarWindow) || known.includes(tableNameOf(meter))) continue
      const spent = this.#tables.get(tableNameOf(meter))?.get(shortKey(key), now + limits.epoch()) ?? 0
      const missing = spent - limits.usedIn(index, usage, now)
      if (missing > 0) meter.charge(limits.part(usage, index) as never, now, missing)
    }
  }
}
