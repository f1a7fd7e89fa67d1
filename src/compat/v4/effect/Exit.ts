import * as Exit from "effect/Exit"

export * from "effect/Exit"

export const flatten = <A, E, E2>(exit: Exit.Exit<Exit.Exit<A, E>, E2>): Exit.Exit<A, E | E2> =>
  exit._tag === "Success" ? exit.value : Exit.failCause(exit.cause)
