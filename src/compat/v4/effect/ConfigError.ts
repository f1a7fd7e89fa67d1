import { ConfigError } from "effect/Config"
import { SourceError } from "effect/ConfigProvider"

export { ConfigError }

export const InvalidData = (path: ReadonlyArray<string>, message: string): ConfigError =>
  new ConfigError(new SourceError({ message: path.length === 0 ? message : `${path.join(".")}: ${message}` }))
