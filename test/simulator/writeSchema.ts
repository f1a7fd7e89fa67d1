import { writeFileSync } from "node:fs"
import { format, resolveConfig } from "prettier"
import { scenarioSchema } from "../../src/simulator/scenario/file.js"

const file = "src/simulator/schema.json"
writeFileSync(file, await format(JSON.stringify(scenarioSchema()), { ...(await resolveConfig(file)), parser: "json" }))
