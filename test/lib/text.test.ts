import { expect, it } from "@effect/vitest"
import { nearest } from "../../src/lib/nearest.js"
import { showMillis } from "../../src/lib/showMillis.js"

it.each([
  [0, "0s"],
  [0.25, "0.25ms"],
  [1500, "1.5s"],
  [90_000, "1m30s"],
  [3_600_000, "1h"],
  [5_401_000, "1h30m1s"],
  [Infinity, "infinite"]
])("showMillis writes %d as %s", (millis, shown) => expect(showMillis(millis)).toBe(shown))

it("nearest takes two swapped letters for one slip", () => expect(nearest("tiems", ["terms", "times"])).toBe("times"))

it("nearest prefers a name that holds the word", () => expect(nearest("wait", ["want", "waitMs"])).toBe("waitMs"))
