import { Policies } from "effect-resilience/config"
import { writeFileSync } from "node:fs"
import { format, resolveConfig } from "prettier"

const file = "src/config/schema.json"
const options = { ...(await resolveConfig(file)), parser: "json" }
writeFileSync(file, await format(JSON.stringify(Policies.jsonSchema()), options))
