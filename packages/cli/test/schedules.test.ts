import { expect, test } from "vitest"
import { patiently, Project } from "./Project.ts"

test("eva schedules lists the next runs and fires one now, and lists and removes those made at run time", async () => {
  const project = new Project({
    "eva.yaml": "model: scripted/echo",
    "agent/agent.ts": `import { defineAgent } from "evabus"; export default defineAgent({ reminders: true })`,
    "agent/instructions.md": "Help.",
    "agent/schedules/digest.md": "---\ncron: 0 0 1 1 *\n---\nSum up.",
  })
  await project.host()
  expect((await project.run(["schedules"])).stdout).toMatch(/^agent\.digest +\d{4}-01-01T00:00/mu)
  expect((await project.run(["schedules", "run", "agent.digest"])).stdout).toContain("Fired agent.digest")
  await expect.poll(() => project.json("sessions", "list"), patiently).toMatchObject([{ items: [{ agent: "agent" }] }])

  const { sessionId } = Object((await project.json("sessions", "list"))[0]).items[0]
  const add = { sessionId, message: "tea", inMinutes: 60, principal: { id: "operator" } }
  await project.json("invoke", "agent.reminders", JSON.stringify({ add }), "--key", "operator")
  const [, id = ""] = /^(\w+) .* once +agent +operator +tea$/mu.exec((await project.run(["schedules"])).stdout) ?? []
  expect((await project.run(["schedules", "remove", id])).stdout).toContain(`Removed the schedule ${id}`)
  expect(await project.json("schedules", "--user", "operator")).toEqual([{ items: [], added: [] }])
})
