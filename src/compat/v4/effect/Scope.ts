export * from "effect/Scope"
export { provide as extend } from "effect/Scope"
