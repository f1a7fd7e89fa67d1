/**
 * The embedded store. It runs each operation's TypeScript twin on the caller's clock.
 */
import { KeyTable } from "../lib/keyTable.js"
import type { Backend, Cell } from "./operation.js"

const MAX_KEYS = 100_000

export const memoryBackend = (): Backend => {
  const cells = new KeyTable<Cell>({ maxKeys: MAX_KEYS, idleAt: (cell) => cell.expiresAt })
  return {
    isEmbedded: true,
    execute: (request) => {
      const { key, kind, name } = request.key
      const id = `${kind}:${name.length}:${name}${key === undefined ? "" : `:${key}`}`
      const now = Math.round(request.now * 1000)
      const known = cells.get(id)
      const cell = known !== undefined && known.expiresAt > now ? known : { value: undefined, expiresAt: now }
      const output = request.operation.inMemory(cell, request.input, now)
      if (cell.expiresAt <= now) cells.delete(id)
      else if (cell !== known) cells.set(id, cell, now)
      request.settle(output)
    }
  }
}
