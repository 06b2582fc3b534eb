import { defineSandbox, defineSkill, type SandboxOptions } from "@evabus/runtime"
import { execFileSync, spawn } from "node:child_process"
import { existsSync } from "node:fs"
import { beforeAll, expect, it, onTestFinished, vi } from "vitest"
import { sandboxContract } from "../src/Contract.ts"
import { workspaceFolder } from "../src/Folder.ts"
import { agentWith, folder, serve } from "./harness.ts"
import { importImage } from "./image.ts"

const image = `localhost/evabus-test-${process.pid}`
beforeAll(() => importImage(image), 120_000)

const containers = () => execFileSync("podman", ["ps", "-aq", "--filter", `ancestor=${image}`], { encoding: "utf8" })

const shell = async (options: SandboxOptions = {}) => {
  const { call } = await agentWith({ sandbox: defineSandbox({ backend: "podman", image, ...options }) })
  return async (command: string) => JSON.parse(await call("bash", { command }))
}

for (const { name, run } of sandboxContract)
  it(name, async () => {
    await run("podman", { image })
    await expect.poll(containers, { interval: 200 }).toBe("")
  })

it("a skill's Python script runs on a file of the workspace", async () => {
  const dir = folder({ "scripts/sum.py": "import json, sys\nprint(sum(json.load(open(sys.argv[1]))))\n" })
  const { call } = await agentWith({
    sandbox: defineSandbox({ backend: "podman", image }),
    skills: { sums: defineSkill({ description: "Use to add numbers.", content: "Run scripts/sum.py.", dir }) },
  })
  await call("copy_skill", { name: "sums" })
  await call("write_file", { path: "in.json", content: "[40, 2]" })
  expect(await call("bash", { command: "python3 .skills/sums/scripts/sum.py in.json" })).toContain('"42\\n"')
})

it("a command has no capability, writes only to the workspace and /tmp, and gets no proxy of the host", async () => {
  vi.stubEnv("HTTPS_PROXY", "http://ann:secret@127.0.0.1:9")
  onTestFinished(() => void vi.stubEnv("HTTPS_PROXY", undefined))
  const bash = await shell()
  const { stdout } = await bash(
    'grep CapEff /proc/self/status; for d in / /usr/bin /tmp .; do touch $d/x && echo $d; done; echo "[$HTTPS_PROXY]"',
  )
  expect(stdout).toBe("CapEff:\t0000000000000000\n/tmp\n.\n[]\n")
})

it("the limits on processes and CPU hold", async () => {
  const bash = await shell({ limits: { processes: 20, cpus: 0.5 } })
  const forks = `import os, time
n = 0
try:
    while n < 100:
        if os.fork() == 0: time.sleep(60)
        n += 1
except BlockingIOError: print(n)`
  expect(Number((await bash(`python3 -c '${forks}'`)).stdout)).toSatisfy((made) => made > 10 && made < 20)
  expect((await bash("cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us")).stdout).toMatch(/^50000\b/u)
})

it("processes that were left to the container and have ended do not count against its limit", async () => {
  const bash = await shell({ limits: { processes: 20 } })
  expect(await bash("for i in $(seq 40); do (true &); sleep 0.02; done; echo done")).toMatchObject({
    stdout: "done\n",
    stderr: "",
  })
})

it("a background process ends with its command", async () => {
  const bash = await shell()
  expect(await bash("sleep 600 & echo left")).toEqual({ exitCode: 0, stdout: "left\n", stderr: "" })
  await expect.poll(containers, { interval: 200 }).toBe("")
})

it("hostNetwork lets a command reach a server", async () => {
  const host = await serve((_, response) => response.end("hello"))
  const bash = await shell({ hostNetwork: true })
  expect((await bash(`curl -s http://${host}/`)).stdout).toBe("hello")
})

it("a missing program and a missing image are each named", async () => {
  const bash = await shell()
  expect((await bash("ruby x.rb")).stderr).toMatch(/ruby: command not found\n.*choose another image/u)
  const { call } = await agentWith({ sandbox: defineSandbox({ backend: "podman", image: `${image}-absent` }) })
  expect(await call("bash", { command: "true" })).toMatch(/podman cannot start the image .*-absent.*not known/u)
})

it("an engine's error does not tell the model where the host keeps its data", async () => {
  const data = `${folder()}/cannot:mount`
  const { call } = await agentWith({ sandbox: defineSandbox({ backend: "podman", image }) }, data)
  expect(await call("bash", { command: "true" })).toMatch(/Error: <data folder>\/workspaces.*volume/u)
})

it("no container outlives a kill -9 of the runtime, whatever its command does", async () => {
  const data = folder()
  const script = `
    const from = (file) => import(new URL(file, ${JSON.stringify(import.meta.url)}))
    const { Findings } = await from("../../agent-runtime/src/index.ts")
    const { defineSandbox, parseSandbox } = await from("../src/Definition.ts")
    const { Workspaces } = await from("../src/Workspace.ts")
    const [data, image] = process.argv.slice(1)
    const settings = parseSandbox(defineSandbox({ backend: "podman", image }), data, new Findings(), [])
    const command = "kill -KILL 1; exec 5>/proc/1/fd/0; touch begun; sleep 600"
    await new Workspaces(settings).open("one", new AbortController().signal).run(command)`
  const runtime = spawn(process.execPath, ["--input-type=module", "-e", script, data, image], { stdio: "inherit" })
  onTestFinished(() => void runtime.kill("SIGKILL"))
  await expect.poll(() => existsSync(`${workspaceFolder(data, "one")}/begun`)).toBe(true)
  expect(containers()).not.toBe("")
  runtime.kill("SIGKILL")
  await expect.poll(containers, { interval: 200 }).toBe("")
})
