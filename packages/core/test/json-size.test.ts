import { expect, test } from "vitest"
import { expectParsable, makeLineCheck, parseForeignJson, parseSentJson } from "../src/index.ts"

const MIB = 1024 * 1024
const filled = (bytes: number, item: string): string => `[${`${item},`.repeat(bytes / (item.length + 1) - 2)}${item}]`
const tooMany = /too many values.*limit of \d+ bytes/u

test.each(["{}", "[]", "[[[[]]]]", `{"34":0}`, `{"\\u00334":0}`])(
  "16 MiB of %s is refused and 1 MiB is not",
  (item) => {
    expect(() => parseForeignJson(filled(16 * MIB, item))).toThrow(tooMany)
    expect(() => parseSentJson(filled(16 * MIB, item), String)).toThrow(tooMany)
    expect(parseForeignJson(filled(MIB, item))).toBeInstanceOf(Array)
  },
)

test("fields count once where objects share them, and each time where they do not", () => {
  for (const item of [`{"a":1,"b":2}`, "0", `"{},"`])
    expect(() => expectParsable("It", filled(15 * MIB, item))).not.toThrow()
  const distinct = `{${Array.from({ length: 1_000_000 }, (_, index) => `"k${index}":0`).join()}}`
  expect(() => expectParsable("It", distinct)).toThrow(tooMany)
})

test("a long integer is kept as its digits only outside strings", () => {
  const digits = "9007199254740993"
  const text = `["\\" ${digits} \\\\", -${digits}, {"a ${digits}": ${digits}}, 1e-${digits}]`
  expect(parseForeignJson(text)).toEqual([`" ${digits} \\`, `-${digits}`, { [`a ${digits}`]: digits }, 0])
  expect(() => parseForeignJson(`{${digits}:1}`)).toThrow(SyntaxError)
})

test("lines are checked one by one, however they arrive", () => {
  const check = makeLineCheck("A line")
  const half = "{},".repeat(MIB)
  check(`${half}\n${half}\n${half}`)
  check(half)
  expect(() => check("\n")).toThrow(tooMany)
  expect(() => makeLineCheck("A line")(" ".repeat(17 * MIB))).toThrow("larger than the limit")
})
