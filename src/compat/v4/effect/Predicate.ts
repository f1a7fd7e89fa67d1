export * from "effect/Predicate"
export { isNullish as isNullable, isObject as isRecord, isObjectKeyword as isObject } from "effect/Predicate"
