import { createRuntime } from "evabus"
import { spawn } from "node:child_process"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { expect, onTestFinished, test } from "vitest"

test("a Python worker pulls, acks and publishes with a scoped token", async () => {
  const data = mkdtempSync(join(tmpdir(), "evabus-python-"))
  onTestFinished(() => rmSync(data, { recursive: true }))
  const eva = await createRuntime({ dir: import.meta.dirname, data, logLevel: "none" })
  onTestFinished(() => eva.close())
  const { url } = await eva.listen({ port: 0 })
  const scope = { names: ["count"], publish: ["/texts/counted"] }
  const { token } = await eva.tokens.create({ principal: { id: "counter" }, scope })

  const env = { PATH: process.env["PATH"], EVA_URL: url, EVA_TOKEN: token }
  const worker = spawn("python3", [join(import.meta.dirname, "worker.py")], { env, stdio: "inherit" })
  onTestFinished(() => void worker.kill())
  await eva.publish([
    { topic: "/texts/submitted", key: "bad", payload: 7 },
    { topic: "/texts/submitted", key: "good", payload: "one two three" },
    { topic: "/texts/submitted", key: "good", payload: "déjà vu" },
  ])
  await expect
    .poll(() => Array.fromAsync(eva.events({ pattern: "/texts/counted", follow: false })))
    .toMatchObject([{ payload: { words: 3 } }, { payload: { words: 2 } }])
})
