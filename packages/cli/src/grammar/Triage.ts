import * as Argument from "effect/cli/Argument"
import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import { inBulk, lazily, onlyTenant, operand, page, period, text, toggle } from "./Words.ts"

const loadDead = () => import("../commands/triage/Dead.ts")
const loadBulk = () => import("../commands/triage/Bulk.ts")
const id = operand("id", 'As "eva dead list" prints it')

const filters = {
  agent: text("agent", "Only this actor's"),
  group: text("group", 'Only those with this error, as "eva dead groups" prints it'),
  key: text("key", "Only those with this key"),
  tenant: onlyTenant,
  ...period,
  outcomeUnknown: toggle("outcome-unknown", "Only those whose work was cut off, and may have had its effect"),
}

const settle = (verb: "retry" | "drop", description: string) =>
  Command.make(verb, { ids: id.pipe(Argument.variadic()), ...inBulk, ...filters }).pipe(
    lazily(loadDead, verb),
    Command.withDescription(description),
    Command.withExamples([
      { command: `eva dead ${verb} billing:42 billing:57` },
      { command: `eva dead ${verb} --all --agent billing --since "2 hours" --dry-run` },
    ]),
  )

export const dead = Command.make("dead").pipe(
  Command.withDescription("List, retry or drop the events that an actor gave up on"),
  Command.withSubcommands([
    Command.make("groups", filters).pipe(
      lazily(loadDead, "groups"),
      Command.withDescription("Count dead letters by actor and error"),
      Command.withExamples([{ command: "eva dead groups" }]),
    ),
    Command.make("list", { ...filters, ...page }).pipe(
      lazily(loadDead, "list"),
      Command.withDescription("List dead letters, oldest first"),
      Command.withExamples([{ command: "eva dead list --agent billing" }]),
    ),
    Command.make("show", { id }).pipe(
      lazily(loadDead, "inspect"),
      Command.withDescription("Print a dead letter with its stack, or what has become of it"),
      Command.withExamples([{ command: "eva dead show billing:42" }]),
    ),
    settle("retry", "Deliver dead letters again, each to the actor that failed it"),
    settle("drop", "Give up on dead letters for good"),
  ]),
  Command.withExamples([{ command: "eva dead groups" }, { command: "eva dead retry billing:42" }]),
)

export const bulk = Command.make("bulk").pipe(
  lazily(loadBulk, "list"),
  Command.withDescription("Show the progress of what --all has started, or stop it"),
  Command.withSubcommands([
    Command.make("stop", { id: operand("id", 'As "eva bulk" prints it') }).pipe(
      lazily(loadBulk, "stop"),
      Command.withDescription("Stop a bulk action. What it has done stays done"),
      Command.withExamples([{ command: "eva bulk stop b_4k2x" }]),
    ),
  ]),
  Command.withExamples([{ command: "eva bulk" }]),
)

export const repro = Command.make("repro", {
  id,
  out: text("out", "The file to write, if not test/<id>.test.ts"),
  runner: Flag.Literals("runner", ["node", "vitest"]).pipe(
    Flag.withDescription("Write the test for node --test, the default, or for Vitest"),
    Flag.withDefault("node"),
  ),
  force: toggle("force", "Replace the file if it exists"),
}).pipe(
  lazily(() => import("../commands/triage/Repro.ts")),
  Command.withDescription("Write a test that fails as a dead letter did, with no outside effect"),
  Command.withExamples([{ command: "eva repro billing:42 && node --test" }]),
)
