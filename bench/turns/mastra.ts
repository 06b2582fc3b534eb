import { randomUUID } from "node:crypto"
import { join } from "node:path"
import { Agent } from "@mastra/core/agent"
import { createTool } from "@mastra/core/tools"
import { LibSQLStore } from "@mastra/libsql"
import { Memory } from "@mastra/memory"
import { z } from "zod"
import type { Job, Step } from "../harness/Job.ts"
import { INSTRUCTIONS, lookup, TOOL_DESCRIPTION, WINDOWED_MODEL } from "./Script.ts"
import { measure } from "./Workload.ts"

const tools = {
  lookup: createTool({
    id: "lookup",
    description: TOOL_DESCRIPTION,
    inputSchema: z.object({ order: z.number() }),
    execute: async (input) => lookup(input),
  }),
}

const WHOLE_SESSION_MESSAGES = 10_000

/** Sends the model the whole session, as every other contender does. */
export const wholeHistory: Step = (job) => run(job, "bench", { lastMessages: WHOLE_SESSION_MESSAGES })

/** Mastra's default memory, which sends only the last ten messages. */
export const lastMessages: Step = (job) => run(job, WINDOWED_MODEL, {})

const run = (job: Job, model: string, options: { lastMessages?: number }): Promise<void> =>
  measure(job, (dir) => {
    const storage = new LibSQLStore({ id: "bench", url: `file:${join(dir, "memory.db")}` })
    const agent = new Agent({
      id: "support",
      name: "support",
      instructions: INSTRUCTIONS,
      model: { providerId: "local", modelId: model, url: job.modelUrl, apiKey: "unused" },
      tools,
      memory: new Memory({ storage, options }),
    })

    return {
      newSession() {
        const memory = { thread: randomUUID(), resource: randomUUID() }
        return async (message) => {
          const output = await agent.stream(message, { memory })
          let text = ""
          for await (const delta of output.textStream) text += delta
          return text
        }
      },
      [Symbol.asyncDispose]: () => storage.close(),
    }
  })
