import { bus, invalid, isAnonymous } from "@evabus/core"
import { type AnyTool, defineTool, type ToolContext } from "@evabus/session"
import * as Schema from "effect/Schema"
import { remindersOf, When } from "./Reminders.ts"

/** The tools of an agent with `reminders`. Each acts only on the schedules of the turn's own speaker. */
export const reminderTools = (agent: string): Record<string, AnyTool> => {
  const ask = async ({ principal, invoke }: ToolContext, input: object): Promise<object> => {
    if (isAnonymous(principal) || principal.id === bus.id) throw invalid("Only a user who has signed in has schedules.")
    const target = { agent: remindersOf(agent) }
    const answer = await invoke<{ refused?: string }>({ target, key: principal.id, input })
    if (answer.refused !== undefined) throw invalid(answer.refused)
    return answer
  }
  return {
    schedule_add: defineTool({
      description:
        "Have a message sent to you in this conversation later, once or on a timetable. Your answer to it reaches the user.",
      inputSchema: When,
      idempotent: true,
      execute(when, ctx) {
        if (ctx.session.depth > 0) throw invalid("Only the agent that talks to the user can set a schedule.")
        return ask(ctx, { add: { ...when, sessionId: ctx.session.id, principal: ctx.principal } })
      },
    }),
    schedule_list: defineTool({
      description: "List the schedules of the user who spoke last, and tell the time now.",
      risk: "read",
      idempotent: true,
      execute: (_, ctx) => ask(ctx, { list: true }),
    }),
    schedule_remove: defineTool({
      description: "Remove one of the schedules of the user who spoke last.",
      inputSchema: Schema.Struct({ id: Schema.String }),
      idempotent: true,
      execute: ({ id }, ctx) => ask(ctx, { remove: id }),
    }),
  }
}
