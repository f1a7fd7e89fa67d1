export * from "effect/Option"
export { fromNullishOr as fromNullable } from "effect/Option"
