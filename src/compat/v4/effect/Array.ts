export * from "effect/Array"
export { isArrayNonEmpty as isNonEmptyArray } from "effect/Array"
