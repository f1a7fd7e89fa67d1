/**
 * A list in order of arrival, from which any member leaves in O(1).
 */
export interface Place<T> {
  readonly value: T
  ahead: Place<T> | undefined
  behind: Place<T> | undefined
}

export class Chain<T> {
  first: Place<T> | undefined
  last: Place<T> | undefined
  size = 0

  push(value: T): Place<T> {
    const place: Place<T> = { value, ahead: this.last, behind: undefined }
    if (this.last === undefined) this.first = place
    else this.last.behind = place
    this.last = place
    this.size++
    return place
  }

  /** The place must still be in the list. It keeps its `behind`, so a walk can go on from it. */
  remove({ ahead, behind, value }: Place<T>): T {
    if (ahead === undefined) this.first = behind
    else ahead.behind = behind
    if (behind === undefined) this.last = ahead
    else behind.ahead = ahead
    this.size--
    return value
  }
}
