import { defineAgent, defineDynamic, defineSandbox, defineSkill, defineTool } from "@evabus/runtime"
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { folder, start } from "../../runtime/test/helpers.ts"
import { ask, call, dataOf, puppet, toolNames } from "./agents.ts"
import { startAgent } from "./connections/harness.ts"

const refunds = { description: "Use for\nrefunds.", content: "Refund within 30 days." }

test("only a skill's name and description are in the prompt until it is loaded", async () => {
  const model = puppet()
  const eva = await start({ agents: { a: defineAgent({ model, skills: { refunds: defineSkill(refunds) } }) } })
  expect(await ask(eva, call("load_skill", { name: "refunds" }))).toBe(refunds.content)
  expect(model.requests[0]!.system).toContain("- refunds: Use for refunds.")
  expect(JSON.stringify(model.requests[0])).not.toContain("30 days")
  expect(await ask(eva, call("load_skill", { name: "refund" }))).toContain(`Did you mean "refunds"?`)
})

test("a skill's files are listed and read, and nothing outside its folder is", async () => {
  const root = folder()
  const dir = join(root, "skill")
  mkdirSync(join(dir, "references"), { recursive: true })
  for (const path of ["outside.txt", "skill/.env", "skill/SKILL.md"]) writeFileSync(join(root, path), "private")
  writeFileSync(join(dir, "references/条款.md"), "\uFEFFterms")
  writeFileSync(join(dir, "logo.png"), Uint8Array.of(0xff, 0xfe))
  symlinkSync(join(root, "outside.txt"), join(dir, "out.txt"))
  symlinkSync(root, join(dir, "up"))
  symlinkSync("references/条款.md", join(dir, "in.md"))
  const size = defineTool({
    description: "size",
    execute: async (_, ctx) => (await (await ctx.getSkill("refunds")).bytes("logo.png")).length,
  })
  const skills = { refunds: defineSkill({ ...refunds, dir }) }
  const eva = await start({ agents: { a: defineAgent({ model: puppet(), skills, tools: { size } }) } })
  const read = (file: string): Promise<string> => ask(eva, call("load_skill", { name: "refunds", file }))

  expect(await ask(eva, call("load_skill", { name: "refunds" }))).toMatch(/:\nin.md\nlogo.png\nreferences\/条款.md$/u)
  expect([await read("references/条款.md"), await read("in.md")]).toEqual(["terms", "terms"])
  expect(await read("logo.png")).toContain("not UTF-8 text")
  expect(await ask(eva, call("size"))).toBe("2")
  for (const path of ["../outside.txt", join(root, "outside.txt"), "out.txt", "up/outside.txt", ".env", "up", "a\0"])
    expect(await read(path)).toContain("This skill has no file")
})

test("a skill's script runs in the sandbox once it is copied, which asks on the host", async () => {
  const dir = folder()
  mkdirSync(join(dir, "scripts"))
  writeFileSync(join(dir, "scripts/rate.sh"), "cat rate.txt")
  writeFileSync(join(dir, "rate.txt"), "19%")
  writeFileSync(join(dir, "signing.pem"), "private")
  const model = puppet()
  const agent = { model, skills: { refunds: defineSkill({ ...refunds, dir }) } }
  const eva = await start({
    agents: {
      boxed: defineAgent(agent),
      bare: defineAgent({ ...agent, sandbox: defineSandbox({ backend: "host" }) }),
      reader: defineAgent({ ...agent, disallowedTools: ["bash"] }),
    },
  })
  const copy = call("copy_skill", { name: "refunds" })
  expect(await ask(eva, copy, "boxed")).toMatch(/^Copied 2 files to .skills\/refunds.*\nNot copied: .*signing.pem/u)
  const run = call("bash", { command: "cd .skills/refunds && bash scripts/rate.sh" })
  expect(JSON.parse(await ask(eva, `${copy}\n${run}`, "boxed")).stdout).toBe("19%")
  expect((await (await eva.sessions.create({ agent: "bare" })).send(copy)).stopReason).toBe("parked")
  await ask(eva, "Hi", "reader")
  expect(toolNames(model.requests.at(-1))).not.toContain("copy_skill")
})

test("a dynamic skill is there only where it was chosen, and the choice is recorded", async () => {
  const model = puppet()
  const vip = defineDynamic({
    options: { on: defineSkill(refunds) },
    choose: ({ session }) => (session.key === "vip" ? "on" : undefined),
  })
  const eva = await start({ agents: { a: defineAgent({ model, skills: { vip } }) } })
  const input = call("load_skill", { name: "vip" })
  expect(await eva.invoke({ target: { agent: "a" }, key: "vip", input })).toMatchObject({ output: refunds.content })

  const other = await eva.sessions.create()
  expect((await other.send(input)).text).toContain("There is no tool")
  expect(toolNames(model.requests.at(-1))).not.toContain("load_skill")
  expect((await dataOf(other, "context.built"))[0]!.choices).toEqual({ "skills.vip": null })
})

test("faulty skills are all named at load", async () => {
  const skills = {
    "a b": defineSkill(refunds),
    long: defineSkill({ ...refunds, description: "x".repeat(4097) }),
    lost: defineSkill({ ...refunds, dir: join(folder(), "none") }),
    plain: refunds as never,
  }
  await expect(start({ agents: { a: defineAgent({ model: puppet(), skills }) } })).rejects.toThrow(
    /skills.a b: The skill name.*\n.*long: .*4096.*\n.*lost: dir must.*\n.*plain: This is not a skill/u,
  )
})

test("a script that needs a program which the sandbox lacks is told of the back end to choose", async () => {
  const { call } = await startAgent({})
  expect(await call("bash", { command: "python3 fill.py" })).toMatchObject({
    output: { exitCode: 127, stderr: expect.stringMatching(/^bash: python3: command not found\n.*"bubblewrap"/u) },
  })
})
