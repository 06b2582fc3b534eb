import { inspectProject, probeProject } from "@evabus/runtime"
import { createTestRuntime, defineEval, runEval, simulate } from "@evabus/testing"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { Project } from "../../cli/test/Project.ts"

const closeTwice = async (dir: string): Promise<void> => {
  await using eva = await createTestRuntime({ dir })
  await eva.close()
}

test.each<[string, (dir: string) => Promise<unknown>]>([
  ["a test runtime", closeTwice],
  ["a simulation", (dir) => simulate({ dir, runs: 2, scenario() {} })],
  ["an eval", (dir) => runEval("empty", defineEval({ test() {} }), { dir })],
  ["inspectProject", inspectProject],
  ["probeProject", probeProject],
])("%s closes the project's services, once", async (_, use) => {
  const { dir } = new Project({
    "eva.yaml": "model: scripted/echo",
    "agent/instructions.md": "Be brief.",
    "services.ts": `import { appendFileSync } from "node:fs"
      export default { [Symbol.dispose]: () => appendFileSync(import.meta.dirname + "/log", "closed") }`,
  })
  await use(dir)
  expect(readFileSync(join(dir, "log"), "utf8")).toBe("closed")
})
