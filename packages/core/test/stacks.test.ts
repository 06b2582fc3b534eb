import { expect, test } from "vitest"
import { storedError } from "../src/index.ts"

const stored = (...lines: Array<string>): unknown =>
  storedError(Object.assign(new Error("No."), { stack: lines.join("\n") }), (text) => text).cause

const callers = [
  "    at Run.call (file:///app/node_modules/evabus/dist/Run.mjs:1:1)",
  "    at file:///app/node_modules/effect/dist/internal/effect.js:1:1",
  "    at process.processTicksAndRejections (node:internal/process/task_queues:1:1)",
]

test("a stored stack ends at the user's outermost frame, and is whole if it has none", () => {
  const own = ["Error: No.", callers[0]!, "    at handle (file:///app/actors/billing.ts:3:9)"]
  expect(stored(...own, ...callers)).toBe(own.join("\n"))
  expect(stored("Error: No.", ...callers)).toBe(["Error: No.", ...callers].join("\n"))
})
