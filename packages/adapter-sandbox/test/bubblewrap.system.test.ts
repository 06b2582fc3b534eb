import { defineSandbox } from "@evabus/runtime"
import { expect, it } from "vitest"
import { sandboxContract } from "../src/Contract.ts"
import { agentWith, runCoder, serve } from "./harness.ts"

for (const { name, run } of sandboxContract) it(name, () => run("bubblewrap"))

it("examples/coder fixes its test", async () => {
  expect(await runCoder("bubblewrap")).toEqual([])
})

it("runs real programs, Node among them, on a system that it cannot change", async () => {
  const { call } = await agentWith({ sandbox: defineSandbox({ backend: "bubblewrap" }) })
  const command = "node -p 6*7; for d in / /usr/bin /dev /tmp .; do test -w $d && echo $d; done"
  expect(JSON.parse(await call("bash", { command })).stdout).toBe("42\n/tmp\n.\n")
})

it("has a user and a localhost, and no other of the host's", async () => {
  const { call } = await agentWith({ sandbox: defineSandbox({ backend: "bubblewrap" }) })
  const command = "whoami; getent hosts localhost | head -c 10; wc -l < /etc/passwd; test -w /etc/passwd && echo open"
  expect(JSON.parse(await call("bash", { command })).stdout).toBe("sandbox\n127.0.0.1 1\n")
})

it("hostNetwork lets a command reach a server", async () => {
  const host = await serve((_, response) => response.end("hello"))
  const { call } = await agentWith({ sandbox: defineSandbox({ backend: "bubblewrap", hostNetwork: true }) })
  expect(JSON.parse(await call("bash", { command: `curl -s http://${host}/` })).stdout).toBe("hello")
})
