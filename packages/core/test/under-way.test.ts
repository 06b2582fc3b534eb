import { expect, test } from "vitest"
import { UnderWay } from "../src/index.ts"

test("work is visited in order until it ends, even if it ends during the visit", () => {
  const underWay = new UnderWay<number>()
  const ends = [0, 1, 2].map((work) => underWay.add(work))
  const visited: Array<number> = []
  underWay.forEach((work) => (visited.push(work), ends[1]!()))
  expect(visited).toEqual([0, 2])
})

test("work that ends late leaves its successor under the same key", () => {
  const underWay = new UnderWay<string>()
  const endFirst = underWay.add("first", 7)
  const endSecond = underWay.add("second", 7)
  endFirst()
  expect(underWay.get(7)).toBe("second")
  endSecond()
  expect(underWay.get(7)).toBeUndefined()
})
