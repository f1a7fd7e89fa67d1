/**
 * A map of bounded size, in which the entry that was set longest ago makes room. For keys whose state a flood of other
 * keys must not reset, there is `KeyTable`.
 */
export class RecentMap<K, V> extends Map<K, V> {
  #newest: K | undefined

  constructor(private readonly most: number) {
    super()
  }

  override set(key: K, value: V): this {
    if (key !== this.#newest) this.delete(key)
    this.#newest = key
    super.set(key, value)
    if (this.size > this.most) this.delete(this.keys().next().value as K)
    return this
  }
}
