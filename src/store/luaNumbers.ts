/**
 * Numbers as Lua's `struct` reads and writes them with `<d`. Text would keep only 14 digits.
 */
export const DOUBLE_BYTES = 8

export const packDoubles = (values: ReadonlyArray<number>): Uint8Array => {
  const view = new DataView(new ArrayBuffer(values.length * DOUBLE_BYTES))
  values.forEach((value, index) => view.setFloat64(index * DOUBLE_BYTES, value, true))
  return new Uint8Array(view.buffer)
}

/** A reader of the doubles in some bytes, by their index from `offset`. */
export const doublesOf = (bytes: Uint8Array, offset = 0): ((index: number) => number) => {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength)
  return (index) => view.getFloat64(offset + index * DOUBLE_BYTES, true)
}
