import { createRuntime } from "@evabus/runtime"
import { PassThrough } from "node:stream"
import { expect, onTestFinished, test } from "vitest"
import { folder } from "../../toolbox/test/connections/harness.ts"
import { loadMcpServer } from "../src/index.ts"

test("a line of too many values ends the server with an error that says so", async () => {
  const eva = await createRuntime({ data: folder() })
  onTestFinished(() => eva.close())
  const streams = { input: new PassThrough(), output: new PassThrough(), signal: new AbortController().signal }
  const served = (await loadMcpServer()).serveStreams({ eva, offers: [] }, streams)
  streams.input.write(`[${"{},".repeat(2_000_000)}{}]\n`)
  await expect(served).rejects.toThrow("too many values")
})
