import { Context, Effect, Layer, type Scope } from "effect"
import { RequestBuffer } from "effect-resilience/v4"

interface Port {
  readonly exchange: (command: string) => Effect.Effect<string, Error>
}
declare const openPort: Effect.Effect<Port, Error, Scope.Scope>

// #region basic
export class Modem extends Context.Service<Modem>()("Modem", {
  make: RequestBuffer.make({
    name: "modem",
    capacity: 32,
    acquire: openPort,
    handle: (command: string, port) => port.exchange(command)
  })
}) {
  static readonly Default = Layer.effect(Modem, Modem.make)
}

export const signal = Effect.flatMap(Modem, (modem) => modem.call("AT+CSQ"))
// #endregion

// #region submit
export const sendAll = (commands: Iterable<string>) =>
  Effect.gen(function* () {
    const modem = yield* Modem
    const answers = yield* Effect.forEach(commands, modem.submit) // pauses while the queue is full
    return yield* Effect.all(answers)
  })
// #endregion
