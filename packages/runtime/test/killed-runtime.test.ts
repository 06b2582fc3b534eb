import { spawn } from "node:child_process"
import { once } from "node:events"
import { type AddressInfo, createServer, type Socket } from "node:net"
import { expect, onTestFinished, test } from "vitest"
import { runtimeUrl } from "../../../build/TestPrograms.ts"
import { folder } from "./helpers.ts"

test("a process adapter's program ends with a runtime that is killed", async () => {
  await using server = createServer().listen(0, "127.0.0.1")
  await once(server, "listening")
  // The server is on a TCP port. The program lives for as long as its connection does.
  const program = `net.connect(${(server.address() as AddressInfo).port}, "127.0.0.1").resume()`
  const adapter = { type: "process", command: process.execPath, args: ["-e", program], capabilities: { "a.run": {} } }
  const options = JSON.stringify({ data: folder(), adapters: { adapter } })
  const code = `const { createRuntime } = await import("${runtimeUrl}")
    await (await createRuntime(${options})).invoke({ target: { capability: "a.run" } })`
  const runtime = spawn(process.execPath, ["--input-type=module", "-e", code], { stdio: "inherit" })
  onTestFinished(() => void runtime.kill("SIGKILL"))
  const socket = await new Promise<Socket>((resolve) => server.once("connection", resolve))

  runtime.kill("SIGKILL")
  socket.resume()
  await expect
    .poll(() => socket.destroyed)
    .toBe(true)
    .finally(() => socket.destroy())
})
