import { judgeCommand } from "@evabus/policy"
import { type CommandResult, defineTool, type Tool } from "@evabus/session"
import * as Schema from "effect/Schema"

/** For each of the two streams, so that both fit in what a model is shown of one result. */
const MAX_SHOWN_BYTES = 20_000

export const bash: Tool<{ readonly command: string }, CommandResult> = defineTool({
  description: "Run a bash command. Each starts afresh at the top of your workspace; only its files are kept.",
  inputSchema: Schema.Struct({ command: Schema.String }),
  // Longer than any sandbox's time limit, so that the sandbox's limit always applies first.
  timeout: "25 hours",
  approval: [
    async ({ command }, ctx) => {
      const { commands, files } = (await ctx.getSandbox()).policy
      return judgeCommand(commands, files, command)
    },
  ],
  execute: async ({ command }, ctx) => (await ctx.getSandbox()).run(command, { outputBytes: MAX_SHOWN_BYTES }),
})
