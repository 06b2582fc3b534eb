import * as Argument from "effect/cli/Argument"
import * as Command from "effect/cli/Command"
import { lazily, text } from "./Words.ts"

const load = () => import("../commands/agents/Spending.ts")

export const usage = Command.make("usage", {
  by: text("by", "Any of day, tenant, agent and model, with commas: agent,model unless given"),
  from: text("from", "The first day, such as 2027-01-01, in UTC: 29 days before the last unless given"),
  to: text("to", "The last day: today unless given"),
  tenant: text("tenant", "Only this tenant's calls"),
  agent: text("agent", "Only this agent's calls"),
  model: text("model", "Only this model's calls"),
}).pipe(
  lazily(load, "usage"),
  Command.withDescription("Show what model calls have cost"),
  Command.withExamples([{ command: "eva usage" }, { command: "eva usage --by tenant,day --from 2027-01-01" }]),
)

const subject = {
  tenant: text("tenant", "The budget of this tenant"),
  agent: text("agent", "The budget of this agent"),
  session: text("session", "The budget of this session"),
}

export const budgets = Command.make("budgets", subject).pipe(
  lazily(load, "list"),
  Command.withDescription("List the budgets with what is spent and what waits, or raise one"),
  Command.withSubcommands([
    Command.make("raise", {
      usd: Argument.Finite("usd").pipe(Argument.withDescription("How many US dollars to add")),
      ...subject,
      per: text("per", 'Which of several budgets, such as "1 day" or "ever"'),
    }).pipe(
      lazily(load, "raise"),
      Command.withDescription("Add to a budget for its present period, so that waiting turns go on"),
      Command.withExamples([{ command: "eva budgets raise 10 --tenant acme" }]),
    ),
  ]),
  Command.withExamples([{ command: "eva budgets" }]),
)
