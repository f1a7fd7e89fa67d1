export { getCurrentVersion } from "effect/Version"
