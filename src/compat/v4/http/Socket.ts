export * from "effect/socket/Socket"
