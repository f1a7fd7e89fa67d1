import type { Effect, Scope } from "effect"
import { RequestBuffer } from "effect-resilience"

interface Port {
  readonly exchange: (command: string) => Effect.Effect<string, Error>
}
declare const openPort: Effect.Effect<Port, Error, Scope.Scope>

// #region basic
// Run it once, in your service's Layer, and send each request with `modem.call("AT+CSQ")`.
export const makeModem = RequestBuffer.make({
  acquire: openPort,
  handle: (command: string, port) => port.exchange(command)
})
// #endregion
