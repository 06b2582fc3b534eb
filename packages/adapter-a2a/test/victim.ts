// Gives a task to the remote agent at the second argument, and runs until its test kills it.
import { createRuntime, defineA2aAgent, defineAgent } from "@evabus/runtime"
import { call, puppet } from "./kit.ts"

const [data, url = ""] = process.argv.slice(2)
const lead = defineAgent({ subagents: { researcher: defineA2aAgent({ description: "Finds out.", url }) } })
const eva = await createRuntime({ data, logLevel: "none", model: puppet(), agents: { lead } })
await eva.listen({ port: 0 })
await (await eva.sessions.create()).send(call("researcher", { message: "Count" }))
