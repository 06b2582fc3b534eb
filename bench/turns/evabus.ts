import assert from "node:assert/strict"
import { existsSync } from "node:fs"
import { join } from "node:path"
import { createRuntime, defineAgent } from "evabus"
import { createProject, type Daemon, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import lookup from "../projects/support/agents/support/tools/lookup.ts"
import { INSTRUCTIONS } from "./Script.ts"
import { measureStart, type Served } from "./Start.ts"
import { measure, type Send } from "./Workload.ts"

const support = defineAgent({
  model: "local/bench",
  instructions: INSTRUCTIONS,
  tools: { lookup },
  limits: { tokensPerSession: 1e9 },
})

const newSession = async (eva: Pick<Daemon["client"], "sessions">): Promise<Send> => {
  const session = await eva.sessions.create({ agent: "support" })
  return async (message) => {
    let text = ""
    let ended = false
    for await (const event of session.send(message)) {
      if (event.type === "model.delta") text += event.data.text
      if (event.type !== "turn.completed") continue
      assert.ok(event.data.stopReason === "final", JSON.stringify(event.data))
      ended = true
    }
    assert.ok(ended, "The stream ended before the turn did.")
    return text
  }
}

export const embedded: Step = (job) =>
  measure(job, async (dir) => {
    const eva = await createRuntime({
      data: join(dir, ".eva"),
      providers: { local: { api: "openai-chat", baseUrl: job.modelUrl } },
      agents: { support },
    })
    return { newSession: () => newSession(eva), [Symbol.asyncDispose]: () => eva.close() }
  })

const serveIn = async (job: Job, dir: string): Promise<Served> => {
  if (!existsSync(join(dir, "eva.yaml"))) createProject(job, "support", dir)
  const served = await serve(job, dir)
  return { ...served, newSession: () => newSession(served.client) }
}

export const daemon: Step = (job) => measure(job, (dir) => serveIn(job, dir))

export const start: Step = (job) => measureStart(job, () => serveIn(job, join(job.dir, "project")))
