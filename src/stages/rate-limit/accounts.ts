/**
 * What each key of a rate limiter in this process has spent, kept through reloads and changes of plan.
 */
import { type Key, KeyTable } from "../../lib/keyTable.js"
import { carryOver, combine } from "./algorithms/carryOver.js"
import type { Limits, Usage } from "./algorithms/limits.js"
import type { Epoch } from "./algorithms/meter.js"
import { EvictedQuotas } from "./evicted.js"
import type { Settings } from "./settings.js"

export class Account {
  blockedUntil: number | undefined = undefined
  /** Its first usage, which tells it from the account that follows a reset or an eviction. */
  readonly generation: object

  constructor(
    public limits: Limits,
    public usage: Usage
  ) {
    this.generation = usage
  }

  /** The first instant from `now` on at which it is not blocked. */
  openAt(now: number): number {
    return this.blockedUntil === undefined ? now : Math.max(now, this.blockedUntil)
  }

  /** Goes on under other limits, and keeps what was spent. */
  moveTo({ rules }: Limits, now: number): this {
    if (rules === this.limits.rules) return this
    const { convert, limits } = carryOver(this.limits, rules, now)
    this.usage = convert(this.usage)
    this.limits = limits
    return this
  }
}

const idleAt = (account: Account): number =>
  account.openAt(account.limits.fullAt(account.usage, account.limits.counted.length))

export class Accounts {
  /** Those of the settings, and any that reloads have retired until `tidyAt`. */
  limits: Limits
  tidyAt = Infinity
  #settings: Settings
  /** A key with no plan, block, reload or waiter behind it is kept as its usage alone, which is smaller and quicker. */
  #table: KeyTable<Account | Usage>
  readonly #evicted = new EvictedQuotas()
  /** Each plan on this limiter's clock. */
  readonly #plans = new WeakMap<Limits, Limits>()
  /** What all keys had spent together when a reload began to count them apart. Each starts from it. */
  #inherited: Usage | undefined
  /** The instant of the latest change to the table, for its evictions. */
  #now = 0

  constructor(
    settings: Settings,
    epoch: Epoch,
    private readonly onEviction: () => void
  ) {
    this.#settings = settings
    this.limits = settings.limits.onClock(epoch)
    this.#table = this.#newTable()
  }

  get size(): number {
    return this.#table.size
  }

  /** Its usage may be charged in place. After any other change, `keep` the account. */
  get(key: Key): Account | undefined {
    const kept = this.#table.get(key)
    return kept === undefined ? undefined : this.#accountOf(kept)
  }

  /** An account that is not kept yet. */
  create(key: Key, plan: Limits | undefined, now: number): Account {
    const account =
      this.#inherited === undefined
        ? this.#createFull(plan, now)
        : new Account(this.limits, this.limits.copy(this.#inherited)).moveTo(plan ?? this.limits, now)
    this.#evicted.restore(key, account.limits, account.usage, now)
    return account
  }

  /** The same with a full allowance, whatever its key has spent. */
  reset(key: Key, plan: Limits | undefined, now: number): Account {
    this.#evicted.forget(key, now + this.limits.epoch())
    return this.#createFull(plan, now)
  }

  /** Puts a key under other limits. A quota that is new to its account may have been spent before an eviction. */
  move(key: Key, account: Account, limits: Limits, now: number): void {
    const before = account.limits
    account.moveTo(limits, now)
    this.#evicted.restore(key, account.limits, account.usage, now, before)
    this.keep(key, account, now, true)
  }

  /** Whether a key that is not kept may start with less than a full allowance. */
  get remembersEvicted(): boolean {
    return !this.#evicted.isEmpty
  }

  #createFull(plan: Limits | undefined, now: number): Account {
    let limits = plan === undefined ? this.limits : this.#plans.get(plan)
    if (limits === undefined) this.#plans.set(plan!, (limits = plan!.onClock(this.limits.epoch)))
    return new Account(limits, limits.create(now))
  }

  /** A busy key is among the last to be evicted. */
  keep(key: Key, account: Account, now: number, isBusy: boolean): void {
    const isPlain = !isBusy && account.limits === this.limits && account.usage === account.generation
    this.#table.set(key, isPlain && account.blockedUntil === undefined ? account.usage : account, (this.#now = now))
    if (isBusy) this.#table.get(key)
  }

  /** Follows a reload. An account with a plan moves when its key is next used. `others` are the accounts of waiters. */
  change(settings: Settings, others: ReadonlyArray<Account>, now: number): void {
    const [old, wasPerKey] = [this.limits, this.#settings.perKey]
    const { convert, limits, tidyAt } = carryOver(old, settings.limits.rules, now)
    this.#table.replaceAll((kept) => this.#accountOf(kept))
    const kept = [...this.#table.values()] as Array<Account>
    this.#settings = settings
    this.limits = limits
    this.tidyAt = tidyAt
    for (const account of [...others, ...kept]) {
      if (account.limits !== old) continue
      account.usage = convert(account.usage)
      account.limits = limits
    }
    this.#inherited &&= convert(this.#inherited)
    const keyless = this.get(undefined)
    if (settings.perKey && !wasPerKey) this.#inherited = keyless && limits.copy(keyless.usage)
    else if (wasPerKey && !settings.perKey) {
      const total = keyless ?? this.#createFull(undefined, now)
      const accounts = [...new Set([total, ...kept])].map((account) => account.moveTo(limits, now))
      total.usage = combine(limits, this.create(undefined, undefined, now).usage, accounts, now)
      this.#inherited = undefined
      this.#table = this.#newTable()
      this.#table.set(undefined, total, now)
    }
    this.#table.resize(settings.maxKeys, (this.#now = now))
  }

  #accountOf(kept: Account | Usage): Account {
    return kept instanceof Account ? kept : new Account(this.limits, kept)
  }

  #newTable(): KeyTable<Account | Usage> {
    const onEvict = (kept: Account | Usage, wasIdle: boolean, key: string) => {
      const { limits, usage } = this.#accountOf(kept)
      this.#evicted.remember(key, limits, usage, this.#now)
      if (!wasIdle) this.onEviction()
    }
    return new KeyTable({ maxKeys: this.#settings.maxKeys, idleAt: (kept) => idleAt(this.#accountOf(kept)), onEvict })
  }
}
