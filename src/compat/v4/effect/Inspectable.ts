export * from "effect/Inspectable"
export { redact } from "effect/Redactable"
