import { describe, expect, it } from "@effect/vitest"
import { SqlSession } from "../../src/kernel/diagnosis/sqlSession.js"

const pg = (type, ...texts) => {
  const bytes = Buffer.from(`${type}....${texts.join("\0")}\0`)
  bytes.writeUInt32BE(bytes.length - 1, 1)
  return bytes
}
const mysql = (command, text) => {
  const bytes = Buffer.from(`....${String.fromCharCode(command)}${text}`)
  bytes.writeUInt32LE(bytes.length - 4)
  return bytes
}
const stepsOf = (writes) => {
  const session = new SqlSession()
  return writes.flatMap((bytes) => session.stepsIn(bytes))
}

describe("an SQL session", () => {
  it.each([
    [["/* select */ -- select\n insert into t values (1)"], ["write"]],
    [["SET x = 1", " (SELECT 1)", "DISCARD ALL"], ["read"]],
    [
      ["START TRANSACTION", "UPDATE t", "ROLLBACK TO SAVEPOINT a", "UPDATE t", "COMMIT", "DELETE FROM t"],
      ["begin", "commit", "write"]
    ],
    [
      ["begin", "UPDATE t", "rollback", "WITH a AS (DELETE FROM t) SELECT 1"],
      ["begin", "write"]
    ],
    [
      ["BEGIN; UPDATE t; COMMIT", "UPDATE t"],
      ["write", "write"]
    ],
    [
      [`BEGIN; ${"UPDATE t; ".repeat(100)} COMMIT;\n`, "BEGIN; UPDATE t; ROLLBACK", "SELECT 1"],
      ["write", "write", "read"]
    ],
    [
      ["BEGIN", "UPDATE t; COMMIT", "SELECT 1"],
      ["begin", "commit", "read"]
    ]
  ])("reads %j as %j in either protocol", (statements, steps) => {
    expect(stepsOf(statements.map((text) => pg("Q", text)))).toEqual(steps)
    expect(stepsOf(statements.map((text) => mysql(3, text)))).toEqual(steps)
    expect(stepsOf(statements.map((text) => mysql(3, `\0\x01${text}`)))).toEqual(steps)
  })

  it("knows a prepared statement by its name, and takes an unknown one for a write", () => {
    const prepare = Buffer.concat([pg("P", "a", "SELECT 1"), pg("B", "", "a"), pg("E", "")])
    expect(stepsOf([prepare, pg("B", "", "a"), pg("B", "", "b")])).toEqual(["read", "read", "write"])
    expect(stepsOf([mysql(0x16, "SELECT ?"), mysql(0x17, "\x01\0\0\0")])).toEqual(["write"])
  })

  it("finds no steps in other protocols or in a message that is cut off", () => {
    const others = ["", "Q", "PUB orders 2\r\nhi\r\n", "*1\r\n$4\r\nPING\r\n", "Q\0\0\0\0"].map((text) =>
      Buffer.from(text)
    )
    expect(stepsOf([...others, pg("Q", "UPDATE t").subarray(0, 9)])).toEqual([])
  })
})
