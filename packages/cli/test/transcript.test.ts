import { InputRequestId, type SessionFact } from "@evabus/core"
import { expect, onTestFinished, test, vi } from "vitest"
import { Transcript } from "../src/Transcript.ts"

test("a terminal shows what the tool will get, whole and with hidden characters spelled out", () => {
  const written: Array<string> = []
  const spy = vi.spyOn(process.stderr, "write").mockImplementation((text) => written.push(String(text)) > 0)
  onTestFinished(() => spy.mockRestore())
  const transcript = new Transcript(process.stderr)
  const call = { callId: "c", tool: "wipe" }
  const input = { note: "x".repeat(500), folder: "/tmp\u200b" }
  const facts: Array<SessionFact> = [
    { type: "actions.requested", data: { calls: [{ ...call, input: { dryRun: true } }] } },
    { type: "permission.requested", data: { ...call, input } },
  ]
  for (const fact of facts) transcript.live({ ...fact, seq: 1, time: 0 })
  transcript.request({
    ...call,
    input,
    requestId: InputRequestId.make("req_1"),
    kind: "approval",
    prompt: "Why\u{e0041}",
  })
  expect(written).toEqual([
    expect.stringContaining(`→ wipe {"note":`),
    expect.stringContaining(`{"note":"${input.note}","folder":"/tmp\\u200b"}`),
    expect.stringContaining("Why\\udb40\\udc41"),
  ])
})
