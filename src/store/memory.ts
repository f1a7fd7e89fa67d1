/**
 * The embedded store. It runs each operation's TypeScript twin on the caller's clock.
 */
import { KeyTable } from "../lib/keyTable.js"
import type { Backend, Cell } from "./operation.js"

const MAX_KEYS = 100_000
const MAX_SPARED_KEYS = 400_000

const idleAt = (cell: Cell): number => cell.expiresAt

export const memoryBackend = (): Backend => {
  const ordinary = new KeyTable<Cell>({ maxKeys: MAX_KEYS, idleAt })
  const spared = new KeyTable<Cell>({ maxKeys: MAX_SPARED_KEYS, idleAt })
  return {
    isEmbedded: true,
    execute: (request) => {
      const { key, kind, name } = request.key
      const id = `${kind}:${name.length}:${name}${key === undefined ? "" : `:${key}`}`
      const now = Math.round(request.now * 1000)
      const table = spared.size > 0 && spared.peek(id) !== undefined ? spared : ordinary
      const known = table.get(id)
      const cell = known !== undefined && known.expiresAt > now ? known : { value: undefined, expiresAt: now }
      const output = request.operation.inMemory(cell, request.input, now)
      const target = cell.isSpared === true ? spared : ordinary
      if (cell.expiresAt <= now || target !== table) table.delete(id)
      if (cell.expiresAt > now && (cell !== known || target !== table)) target.set(id, cell, now)
      request.settle(output)
    }
  }
}
