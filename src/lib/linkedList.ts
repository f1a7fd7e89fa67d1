/**
 * A list in order of arrival, from which any member leaves in O(1).
 */
export interface Node<T> {
  readonly value: T
  ahead: Node<T> | undefined
  behind: Node<T> | undefined
}

export class LinkedList<T> {
  first: Node<T> | undefined
  last: Node<T> | undefined
  size = 0

  push(value: T): Node<T> {
    const place: Node<T> = { value, ahead: this.last, behind: undefined }
    if (this.last === undefined) this.first = place
    else this.last.behind = place
    this.last = place
    this.size++
    return place
  }

  /** The place must still be in the list. It keeps its `behind`, so a walk can go on from it. */
  remove({ ahead, behind, value }: Node<T>): T {
    if (ahead === undefined) this.first = behind
    else ahead.behind = behind
    if (behind === undefined) this.last = ahead
    else behind.ahead = ahead
    this.size--
    return value
  }
}
