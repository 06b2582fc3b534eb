import { once } from "node:events"
import { existsSync, readFileSync } from "node:fs"
import { createServer } from "node:http"
import { join } from "node:path"
import { expect, onTestFinished, test } from "vitest"
import { query } from "../../runtime/test/helpers.ts"
import { actor, counter, patiently, Project, type Running } from "./Project.ts"

const waiter = actor(`{
  on: "/wait",
  state: { done: 0 },
  async handle(event, ctx) {
    console.log("started")
    while (!existsSync("go")) await new Promise((resolve) => setTimeout(resolve, 20))
    ctx.state.done++
    console.log("finished")
  },
}`)

/** A server that is not the daemon, and the Authorization headers that it was sent. */
const stranger = async (port = 0): Promise<{ url: string; port: number; heard: Array<string> }> => {
  const heard: Array<string> = []
  const server = createServer((request, response) => {
    heard.push(request.headers.authorization ?? "none")
    response.writeHead(404).end()
  })
  await once(server.listen(port, "127.0.0.1"), "listening")
  onTestFinished(() => void server.close())
  const address = server.address()
  if (address === null || typeof address === "string") throw new Error("It is not listening on a port.")
  return { url: `http://127.0.0.1:${address.port}`, port: address.port, heard }
}

test("after kill -9 commands say that the daemon is gone, and a restart has lost nothing", async () => {
  const project = new Project({ "actors/counter.ts": counter })
  const daemon = await project.serve()
  await project.json("emit", "/count/up", "5", "--key", "a")
  daemon.child.kill("SIGKILL")
  await daemon.ended

  const successor = await stranger(Number(new URL(daemon.url).port))
  expect(await project.run(["status"])).toMatchObject({ code: 5, stderr: expect.stringContaining("no longer running") })
  expect(successor.heard).toEqual([])

  await project.serve()
  expect(await project.json("invoke", "counter", "1", "--key", "a")).toMatchObject([{ output: { total: 6 } }])
})

test("SIGTERM lets a running handler finish", async () => {
  const project = new Project({ "actors/waiter.ts": waiter })
  const daemon = await project.serve()
  await project.json("emit", "/wait")
  await expect.poll(() => daemon.output.stdout, patiently).toContain("started")
  daemon.child.kill("SIGTERM")
  await expect.poll(() => daemon.output.stderr, patiently).toContain("Finishing")
  project.write("go", "")
  expect(await daemon.ended).toMatchObject({ code: 0, stdout: expect.stringContaining("finished") })
  expect(existsSync(join(project.dir, ".eva/daemon.json"))).toBe(false)
})

test("a second signal does not wait for the handler", async () => {
  const project = new Project({ "actors/waiter.ts": waiter })
  const daemon = await project.serve()
  await project.json("emit", "/wait")
  await expect.poll(() => daemon.output.stdout, patiently).toContain("started")
  await expect.poll(() => daemon.child.kill("SIGINT") && daemon.child.exitCode, patiently).not.toBeNull()
  expect((await daemon.ended).code).toBe(130)
})

test("a second daemon is refused, and commands still find the first", async () => {
  const project = new Project()
  await project.serve()
  expect(await project.runAlone(["serve", "--port", "0"])).toMatchObject({ code: 2, stdout: "" })
  expect(await project.json("status")).toMatchObject([{ head: 0 }])
})

test("a port that is taken is named", async () => {
  const { port } = await stranger()
  const outcome = await new Project().runAlone(["serve", "--port", String(port)])
  expect(outcome).toMatchObject({ code: 2, stderr: expect.stringContaining(String(port)) })
})

test("the token in .eva/ goes to its own daemon and nowhere else", async () => {
  const project = new Project()
  const { url } = await project.host()
  const elsewhere = await stranger()
  expect((await project.run(["status"], { env: { EVA_URL: `${url}/` } })).code).toBe(0)
  expect((await project.run(["status"], { env: { EVA_URL: elsewhere.url } })).code).toBe(3)
  expect(elsewhere.heard).toEqual(["none"])
})

test("EVA_URL and EVA_TOKEN come from .env, and the environment wins", async () => {
  const served = new Project()
  const { url } = await served.host()
  const token = readFileSync(join(served.dir, ".eva/token"), "utf8").trim()
  const project = new Project({ ".env": `\uFEFFEVA_URL=${url}\r\n\r\nEVA_TOKEN="${token}"\r\n` })
  expect((await project.run(["status"])).code).toBe(0)
  expect((await project.run(["status"], { env: { EVA_TOKEN: "not-the-token-of-this-daemon" } })).code).toBe(3)
})

const LEAKED = "hunter2-hunter2"

const careless = actor(`{
  on: "/careless",
  handle({ payload }) {
    const secret = new Error("Denied for " + process.env.SHOP_API_KEY)
    if (payload === "throw") return void setTimeout(() => { throw secret })
    const { proxy, revoke } = Proxy.revocable({}, {})
    revoke()
    const cycle = {}
    cycle.self = cycle
    for (const reason of [undefined, 1n, cycle, proxy, secret]) void Promise.reject(reason)
  },
}`)

const hosts = [["serve", "--port", "0"], ["dev", "--port", "0"], ["mcp"], ["acp"]]

/** A command that hosts a project with a careless actor, once it takes requests. */
const hosting = async (args: Array<string>): Promise<{ project: Project; host: Running }> => {
  const project = new Project({
    ".env": `SHOP_API_KEY=${LEAKED}`,
    "actors/careless.ts": careless,
    "actors/waiter.ts": waiter,
    "agents/a/instructions.md": "Help.",
    "agents/a/agent.ts": `import { defineAgent } from "evabus"\nexport default defineAgent({ model: "scripted/echo" })`,
  })
  const host = project.start(args)
  await expect.poll(() => existsSync(join(project.dir, ".eva/daemon.json")), patiently).toBe(true)
  return { project, host }
}

test.each(hosts)(
  "eva %s logs a stray rejection and goes on, and drains after an uncaught exception",
  async (...args) => {
    const { project, host } = await hosting(args)
    await project.json("emit", "/careless")
    await expect.poll(() => host.output.stderr, patiently).toContain("Denied for [redacted]")
    expect(host.output.stderr.match(/nothing handled that/gu)).toHaveLength(5)

    await project.json("emit", "/wait")
    await expect.poll(() => host.output.stdout + host.output.stderr, patiently).toContain("started")
    await project.json("emit", "/careless", '"throw"')
    await expect.poll(() => host.output.stderr, patiently).toContain("An exception was not caught")
    project.write("go", "")
    const { code, stdout, stderr } = await host.ended
    expect(code).toBe(1)
    expect(stdout + stderr).toContain("finished")
    expect(stderr).not.toContain(LEAKED)
  },
)

test("a handler that an uncaught exception leaves waiting counts as a crash, so that its event can be found", async () => {
  const project = new Project({
    "eva.yaml": "limits: { drain: 200 }",
    "actors/stuck.ts": actor(
      `{ on: "/stuck", handle: () => new Promise(() => setTimeout(() => { throw new Error("no") }, 300)) }`,
    ),
  })
  const daemon = await project.serve()
  await project.json("emit", "/stuck")
  expect((await daemon.ended).code).toBe(1)
  expect(query(join(project.dir, ".eva"), "SELECT DISTINCT running FROM partitions")).toEqual([{ running: 1 }])
})
