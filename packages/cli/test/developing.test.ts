import { existsSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import { createClient } from "@evabus/client"
import { expect, test } from "vitest"
import { actor, counter, patiently, Project } from "./Project.ts"

const answering = (answer: string): string => actor(`{ handle: () => ${answer} }`)
const init = ["init", "--no-install", "--from", "evabus.tgz"]

test("eva init makes a project whose agents pass their evals without a key", async () => {
  const project = new Project({ "evabus.tgz": "a tarball" })
  await project.json(...init, "My App", "--agents", "desk, billing")
  const app = join(project.dir, "My App")
  const { name, dependencies } = JSON.parse(readFileSync(join(app, "package.json"), "utf8"))
  expect(name).toBe("my-app")
  expect(readFileSync(join(app, dependencies.evabus.replace("file:", "")), "utf8")).toBe("a tarball")
  symlinkSync(join(import.meta.dirname, "../../../node_modules"), join(app, "node_modules"))
  expect(await project.json("eval", "-C", app)).toMatchObject([
    { name: "billing", ok: true },
    { name: "desk", ok: true },
  ])
  expect(await project.json("types", "--check", "-C", app)).toEqual([{ file: "eva-env.d.ts", changed: false }])
})

test("eva init overwrites nothing, and writes nothing when it refuses", async () => {
  const project = new Project({ "evabus.tgz": "", "README.md": "Mine." })
  const [clash, escape] = await Promise.all([project.run(init), project.run([...init, "app", "--agents", "../up"])])
  expect(clash).toMatchObject({ code: 2, stderr: expect.stringContaining("already has README.md") })
  expect(escape).toMatchObject({ code: 2, stderr: expect.stringContaining('"../up"') })
  expect(readdirSync(project.dir).toSorted()).toEqual(["README.md", "evabus.tgz"])
})

test("eva build fails for an empty or a broken project, and opens no store", async () => {
  const project = new Project()
  expect(await project.run(["build"])).toMatchObject({ code: 2, stderr: expect.stringContaining("has no actor") })
  project.write("actors/a.ts", actor(`{ on: "a", handle() {} }`))
  expect(await project.run(["build"])).toMatchObject({ code: 2, stderr: expect.stringContaining("actors/a.ts:3") })
  project.write("actors/a.ts", answering("1"))
  expect(await project.run(["build"])).toMatchObject({ code: 0, stdout: expect.stringContaining("1 actor") })
  expect(existsSync(join(project.dir, ".eva"))).toBe(false)
})

test("eva types declares each name that can be invoked, and --check fails once one is missing", async () => {
  const project = new Project({
    "actors/billing/charge.ts": answering("1"),
    "actors/meter.lua": "function on_event() end",
    "agents/desk/agent.ts": `import { defineAgent } from "evabus"\nexport default defineAgent({ reminders: true })`,
    "agents/desk/subagents/scout/agent.ts": `import { defineAgent } from "evabus"\nexport default defineAgent({ description: "Looks" })`,
    "agents/outer/agent/instructions.md": "Be brief.",
    "eva.yaml": "model: local/a\nproviders: { local: { api: openai-chat, baseUrl: 'http://127.0.0.1:1/v1' } }",
  })
  await project.json("types")
  const text = readFileSync(join(project.dir, "eva-env.d.ts"), "utf8")
  expect(text.match(/"[^"]+": .+/gu)).toEqual([
    '"billing.charge": typeof import("./actors/billing/charge.ts").default',
    '"desk": typeof import("./agents/desk/agent.ts").default',
    '"meter": unknown',
    '"outer": import("evabus").Agent<never, unknown, string>',
  ])
  project.write("eva-env.d.ts", text.replaceAll('"', "'").replaceAll("\n", "\r\n"))
  expect(await project.json("types", "--check")).toMatchObject([{ changed: false }])
  project.write("actors/added.ts", answering("1"))
  expect((await project.run(["types", "--check"])).stderr).toContain('Run "eva types"')
  await project.json("build")
  expect(readFileSync(join(project.dir, "eva-env.d.ts"), "utf8")).toContain("./actors/added.ts")
})

test("eva dev waits for a broken project, reloads on a save, and keeps the good code through a bad one", async () => {
  const project = new Project({ "actors/a.ts": answering("("), "eva-env.d.ts": "" })
  const { output, child, ended } = project.start(["dev", "--port", "0"])
  await expect.poll(() => output.stderr, patiently).toContain("once that is mended")
  project.write("actors/a.ts", answering("1"))
  await expect.poll(() => output.stdout, patiently).toContain("Listening on")
  project.write("actors/a.ts", answering("2"))
  await expect.poll(() => output.stdout, patiently).toContain("Reloaded as generation g2.")
  expect(readFileSync(join(project.dir, "eva-env.d.ts"), "utf8")).toContain("./actors/a.ts")
  project.write("actors/a.ts", answering("3 +"))
  await expect.poll(() => output.stderr, patiently).toContain("Nothing has changed")
  const [reload, answers] = await Promise.all([project.run(["reload"]), project.json("invoke", "a")])
  expect(reload).toMatchObject({ code: 2, stderr: expect.stringContaining("actors/a.ts:3") })
  expect(answers).toMatchObject([{ output: 2 }])
  child.kill("SIGINT")
  expect((await ended).code).toBe(0)
})

test("kill -9 among reloads that remove and restore an actor loses and repeats nothing", async () => {
  const project = new Project({ "actors/counter.ts": counter })
  const env = { EVA_TOKEN: "a-token-that-is-long-enough" }
  let receipts = 0
  for (const reloads of [3, 4]) {
    const { url, child, ended } = await project.serve({ env })
    const eva = createClient({ url, token: env.EVA_TOKEN, retryFor: 0 })
    const load = (async () => {
      for (;;)
        receipts += (await eva.publish(Array.from({ length: 50 }, () => ({ topic: "/count/a", payload: 1 })))).length
    })().catch(() => {})
    for (let round = 1; round <= reloads; round++) {
      if (round % 2 === 0) project.write("actors/counter.ts", counter)
      else rmSync(join(project.dir, "actors/counter.ts"), { force: true })
      await eva.reload()
    }
    child.kill("SIGKILL")
    await Promise.all([ended, load])
  }

  const eva = createClient({ url: (await project.serve({ env })).url, token: env.EVA_TOKEN })
  const { length: total } = await Array.fromAsync(eva.events({ pattern: "/count/a", follow: false }))
  expect(total).toBeGreaterThanOrEqual(Math.max(1, receipts))
  await expect.poll(() => eva.status(), patiently).toMatchObject({ subscriptions: [{ backlog: 0 }] })
  expect(await eva.state("counter")).toEqual({ total })
  await eva.close()
})

test("eva dev reloads for instructions in a text file", async () => {
  const agent = `import { defineAgent, scriptedModel } from "evabus"
    export default defineAgent({ model: scriptedModel(["Hello."]) })`
  const project = new Project({ "agent/agent.ts": agent, "agent/instructions/tone.txt": "Be brief." })
  const { output } = project.start(["dev", "--port", "0"])
  await expect.poll(() => output.stdout, patiently).toContain("Listening on")
  project.write("agent/instructions/tone.txt", "Be kind.")
  await expect.poll(() => output.stdout, patiently).toContain("Reloaded as generation g2.")
})

test("a project's packages find under eva what they would under node", async () => {
  const project = new Project({
    "node_modules/probe/package.json": `{ "type": "module", "exports": "./index.js" }`,
    "node_modules/probe/neighbour.js": "",
    "node_modules/probe/index.js": `import "./neighbour.js"
      import { createRequire } from "node:module"
      const require = createRequire(import.meta.url)
      console.error("found", await import("./missing.js").catch(({ code }) => code))
      for (const path of ["a", "b"]) console.error("found", require(require.resolve("plugin", { paths: [path] })))`,
    "a/node_modules/plugin/index.js": `module.exports = "a"`,
    "b/node_modules/plugin/index.js": `module.exports = "b"`,
    "actors/a.ts": `import "probe"\n${answering("1")}`,
  })
  const { stderr } = await project.runAlone(["build"])
  expect(stderr.match(/(?<=^found ).*/gmu)).toEqual(["ERR_MODULE_NOT_FOUND", "a", "b"])
})
