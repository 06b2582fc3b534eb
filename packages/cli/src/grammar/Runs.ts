import { RunStatus } from "@evabus/core"
import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import { inBulk, lazily, onlyTenant, operand, optional, optionalOperand, page, period, text, toggle } from "./Words.ts"

const load = () => import("../commands/triage/Runs.ts")
const id = operand("id", 'As "eva runs" prints it')

const among = {
  workflow: text("workflow", "Only this workflow's"),
  key: text("key", "Only those with this key"),
  tenant: onlyTenant,
}

const filters = {
  ...among,
  status: optional(Flag.Literals("status", RunStatus.literals), "Only those with this status"),
  ...page,
}

export const runs = Command.make("runs", filters).pipe(
  lazily(load, "list"),
  Command.withDescription("List the runs of workflows, show one, or cancel one"),
  Command.withSubcommands([
    Command.make("list", filters).pipe(
      lazily(load, "list"),
      Command.withDescription("List runs, the unfinished ones first"),
      Command.withExamples([{ command: "eva runs list --workflow fulfil --status waiting" }]),
    ),
    Command.make("show", { id, watch: toggle("watch", "Print it again after each change, until it has ended") }).pipe(
      lazily(load, "inspect"),
      Command.withDescription("Print a run's journal, and what it waits for"),
      Command.withExamples([{ command: "eva runs show fulfil:42" }]),
    ),
    Command.make("cancel", {
      id: optionalOperand("id", 'As "eva runs" prints it'),
      ...inBulk,
      ...among,
      ...period,
    }).pipe(
      lazily(load, "cancel"),
      Command.withDescription("Cancel a run, which then undoes its steps"),
      Command.withExamples([
        { command: "eva runs cancel fulfil:42" },
        { command: "eva runs cancel --all --workflow fulfil --dry-run" },
      ]),
    ),
  ]),
  Command.withExamples([{ command: "eva runs --key order-7" }, { command: "eva runs show fulfil:42" }]),
)
