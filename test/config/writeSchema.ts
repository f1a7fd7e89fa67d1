import { writeFileSync } from "node:fs"
import { format, resolveConfig } from "prettier"
import { makeJsonSchema, schemaFile } from "./jsonSchema.js"

const options = { ...(await resolveConfig(schemaFile)), parser: "json" }
writeFileSync(schemaFile, await format(JSON.stringify(makeJsonSchema()), options))
