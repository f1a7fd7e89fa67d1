/**
 * The JSON Schema for editors, made from the `Schema` that decodes a file. `npm run schema` writes it.
 */
import * as JSONSchema from "effect/JSONSchema"
import { fileURLToPath } from "node:url"
import { ConfigFile } from "../../src/config/configFile.js"

export const schemaFile = fileURLToPath(new URL("../../src/config/schema.json", import.meta.url))

export const makeJsonSchema = (): object => {
  // Effect would hold every key of the root to the pattern that is meant for the further ones.
  const { propertyNames, ...rest } = JSONSchema.make(ConfigFile) as { propertyNames?: { pattern: string } }
  return {
    title: "effect-resilience policies",
    ...rest,
    patternProperties: { [propertyNames!.pattern]: {} },
    additionalProperties: false
  }
}
