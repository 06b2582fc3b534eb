import { createRuntime } from "@evabus/runtime"
import { Notes } from "@evabus/toolbox"
import * as Effect from "effect/Effect"
import { mkdirSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test, vi } from "vitest"
import { folder } from "../../runtime/test/helpers.ts"

test("a reload replaces the sweeper of expired notes, and leaves no second one running", async () => {
  const sweepers = { started: 0, stopped: 0 }
  const endless = Effect.sync(() => sweepers.started++).pipe(
    Effect.andThen(Effect.never),
    Effect.ensuring(Effect.sync(() => sweepers.stopped++)),
  )
  using _ = vi.spyOn(Notes.prototype, "sweep").mockReturnValue(endless)
  const dir = folder()
  const agent = join(dir, "agents/a")
  mkdirSync(join(agent, "memory"), { recursive: true })
  const define = (call: string): string => `import * as eva from "evabus"\nexport default eva.${call}`
  writeFileSync(join(agent, "instructions.md"), "Help.")
  writeFileSync(join(agent, "agent.ts"), define(`defineAgent({ model: "scripted/echo" })`))
  writeFileSync(join(agent, "memory/notes.ts"), define("defineMemory()"))
  await using eva = await createRuntime({ dir, logLevel: "none" })
  await eva.reload()
  await eva.reload()
  await expect.poll(() => sweepers).toEqual({ started: 3, stopped: 2 })
})
