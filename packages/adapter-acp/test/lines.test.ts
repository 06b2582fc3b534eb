import { createRuntime } from "@evabus/runtime"
import { PassThrough } from "node:stream"
import { expect, onTestFinished, test } from "vitest"
import { tempFolder } from "./kit.ts"
import { loadAcp } from "../src/index.ts"

test("a line of too many values ends the server with an error that says so", async () => {
  const eva = await createRuntime({ data: tempFolder() })
  onTestFinished(() => eva.close())
  const { sandboxed, serveStreams } = await loadAcp()
  const streams = { input: new PassThrough(), output: new PassThrough(), signal: new AbortController().signal }
  const served = serveStreams({ eva }, sandboxed(), streams)
  streams.input.write(`[${"{},".repeat(2_000_000)}{}]\n`)
  await expect(served).rejects.toThrow("too many values")
})
