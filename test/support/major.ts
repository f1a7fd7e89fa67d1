import { getCurrentVersion } from "effect/ModuleVersion"

export const isEffect4 = getCurrentVersion().startsWith("4.")
