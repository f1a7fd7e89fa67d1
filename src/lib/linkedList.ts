/**
 * A list in order of arrival, from which any member leaves in O(1).
 */
export interface Links<N> {
  ahead: N | undefined
  behind: N | undefined
}

/** Its members carry their own links, which saves an object for each. A member is in one list at a time. */
export class IntrusiveList<N extends Links<N>> {
  first: N | undefined
  last: N | undefined
  size = 0

  append(node: N): void {
    this.insertBetween(this.last, undefined, node)
  }

  /** The two must be neighbours. `undefined` is an end of the list. */
  insertBetween(ahead: N | undefined, behind: N | undefined, node: N): void {
    node.ahead = ahead
    node.behind = behind
    if (ahead === undefined) this.first = node
    else ahead.behind = node
    if (behind === undefined) this.last = node
    else behind.ahead = node
    this.size++
  }

  /** The node must be in the list. */
  unlink(node: N): void {
    const { ahead, behind } = node
    if (ahead === undefined) this.first = behind
    else ahead.behind = behind
    if (behind === undefined) this.last = ahead
    else behind.ahead = ahead
    node.ahead = node.behind = undefined
    this.size--
  }
}

export interface Node<T> extends Links<Node<T>> {
  readonly value: T
}

/** The same list for plain values. */
export class LinkedList<T> extends IntrusiveList<Node<T>> {
  push(value: T): Node<T> {
    const node: Node<T> = { value, ahead: undefined, behind: undefined }
    this.append(node)
    return node
  }

  remove(node: Node<T>): T {
    this.unlink(node)
    return node.value
  }
}
