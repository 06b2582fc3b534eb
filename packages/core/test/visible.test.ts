import { expect, test } from "vitest"
import { visible, visibleJson } from "../src/index.ts"

test.each([
  ["a zero-width space", "\u200b"],
  ["a right-to-left override", "\u202e"],
  ["a tag character", "\u{e0041}"],
  ["a variation selector", "\u{e0100}"],
  ["a Hangul filler", "\u3164"],
  ["a blank Braille pattern", "\u2800"],
  ["a no-break space", "\u00a0"],
  ["a line separator", "\u2028"],
  ["a terminal's control", "\u009b"],
  ["a line break", "\n"],
])("%s is spelled out for a person, in JSON that reads back the same", (_, hidden) => {
  const value = { [`a${hidden}`]: `b${hidden}` }
  expect(visible(hidden) + visibleJson(value, 0)).toMatch(/^[ -~]+$/u)
  expect(JSON.parse(visibleJson(value))).toEqual(value)
})

test("text in any script is left as it is", () => {
  expect(visible("Grüße, 世界, שלום 🙂")).toBe("Grüße, 世界, שלום 🙂")
})
