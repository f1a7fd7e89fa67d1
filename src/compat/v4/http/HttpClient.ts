export * from "effect/http/HttpClient"

export const TypeId = "~effect/http/HttpClient"
