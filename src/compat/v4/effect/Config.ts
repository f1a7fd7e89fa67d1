import * as Config from "effect/Config"
import * as Effect from "effect/Effect"
import { InvalidData } from "./ConfigError.js"

export * from "effect/Config"
export { Boolean as boolean, Number as number, String as string } from "effect/Config"

export const validate = <A>({
  message,
  validation
}: {
  message: string
  validation: (value: A) => boolean
}): ((config: Config.Config<A>) => Config.Config<A>) =>
  Config.mapEffect((value: A) => (validation(value) ? Effect.succeed(value) : Effect.fail(InvalidData([], message))))
