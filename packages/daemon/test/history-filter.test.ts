import { expect, test } from "vitest"
import { HistoryFilter } from "../src/http/HistoryFilter.ts"

const AWKWARD = `"]}é\\"{["messages":[😀\\`
const parts = [{ type: "text", text: AWKWARD, messages: [{ nested: [[], {}] }] }]
const message = (id: string) => ({ parts, id, role: "user", metadata: { [AWKWARD]: 1 } })
const emptied = (id: string) => ({ parts: [], id, role: "user", metadata: {} })
const around = (messages: Array<unknown>) => ({ a: "messages", messages2: [parts], messages, z: { messages: [parts] } })

const filtered = (text: string, chunkBytes: number, maxBytes = Infinity): string | undefined => {
  const [filter, bytes] = [new HistoryFilter(maxBytes), Buffer.from(text)]
  for (let at = 0; at < bytes.length; at += chunkBytes) {
    filter.add(bytes.subarray(at, at + chunkBytes))
    expect(filter.size).toBeLessThanOrEqual(maxBytes)
  }
  return filter.finish()?.toString()
}

test("only the earlier messages are emptied, wherever the chunks end", () => {
  const sent = JSON.stringify(around([message("a"), message(AWKWARD), message("c")]), null, 1)
  for (const chunkBytes of [1, 2, 3, 7, 64, 333, Infinity])
    expect(JSON.parse(filtered(sent, chunkBytes)!)).toEqual(around([emptied("a"), emptied(AWKWARD), message("c")]))
})

test("a body with no earlier message stays as it is, also where it is cut short", () => {
  const one = JSON.stringify(around([message("a")]))
  for (const sent of [one, JSON.stringify(around([])), JSON.stringify([[parts]]), one.slice(0, one.indexOf("role"))])
    expect(filtered(sent, 5)).toBe(sent)
})

test("a message that is too large is never held, and fails the body only if it is the last", () => {
  const large = { ...message("a"), parts: ["x".repeat(5000)] }
  const after = filtered(JSON.stringify(around([large, message("b")])), 100, 1000)
  expect(JSON.parse(after!)).toEqual(around([emptied("a"), message("b")]))
  expect(filtered(JSON.stringify(around([message("b"), large])), 100, 1000)).toBeUndefined()
})
