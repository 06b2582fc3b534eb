import { execFileSync } from "node:child_process"
import { expect, test } from "vitest"
import { folder } from "../../daemon/test/harness.ts"

test("without the SDK, serving and calling are each refused at load, with the command that installs it", () => {
  const script = `
    import { registerHooks } from "node:module"
    registerHooks({ resolve: (name, context, next) => next(name.startsWith("@a2a-js/") ? "not-installed" : name, context) })
    const { createRuntime, defineA2aAgent, defineAgent } = await import("@evabus/runtime")
    const far = defineA2aAgent({ description: "Far.", url: "https://agent.invalid" })
    const agents = { lead: defineAgent({ description: "Leads.", a2a: true, subagents: { far } }) }
    await createRuntime({ data: process.argv[1], model: "scripted/echo", agents }).catch((error) => console.log(error.message))`
  const output = execFileSync(process.execPath, ["--input-type=module", "-e", script, folder()], {
    cwd: import.meta.dirname,
    encoding: "utf8",
  })
  for (const feature of ["Serving an agent over A2A", "An A2A agent"])
    expect(output).toContain(`${feature} needs the package @a2a-js/sdk. Run: npm install @a2a-js/sdk`)
})
