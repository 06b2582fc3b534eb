import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import {
  lazily,
  onlyTenant,
  operand,
  optional,
  optionalOperand,
  page,
  period,
  repeated,
  text,
  toggle,
} from "./Words.ts"

export const emit = Command.make("emit", {
  topic: optionalOperand("topic", "Such as /orders/placed; leave it out to read whole events, one a line"),
  payload: optionalOperand("payload", "JSON, or - to read payloads from standard input, one a line"),
  key: text("key", "Events with one key are handled in order, and share state"),
  tenant: text("tenant", "The customer that it belongs to"),
  id: text("id", "Makes repeating the command safe; with a file, line N gets <id>:N"),
  target: text("target", "Deliver to this actor alone, whatever the topic"),
  file: optional(Flag.String("file").pipe(Flag.withAlias("f")), "An NDJSON file, or - for standard input"),
}).pipe(
  lazily(() => import("../commands/bus/Emit.ts")),
  Command.withDescription("Publish an event, or a file of them"),
  Command.withExamples([
    { command: `eva emit /orders/placed '{"cents":1200}' --key acme`, description: "One event" },
    {
      command: "eva emit --file events.ndjson",
      description: "Each line is { topic, payload?, key?, tenant?, id?, target? }",
    },
    { command: "jq -c '.[]' orders.json | eva emit /orders/placed -", description: "Each line is a payload" },
  ]),
)

export const tail = Command.make("tail", {
  pattern: optionalOperand("pattern", "* is one segment, and a last ** is any number; all events if left out"),
  tenant: onlyTenant,
  after: optional(Flag.Int("after"), "Start past this seq; 0 is the start of the log"),
  follow: Flag.Boolean("follow").pipe(
    Flag.withDescription("Wait for new events; --no-follow prints the stored ones and ends"),
    Flag.withDefault(true),
  ),
}).pipe(
  lazily(() => import("../commands/bus/Tail.ts")),
  Command.withDescription("Print events as they are stored"),
  Command.withExamples([
    { command: "eva tail '/orders/**'", description: "Watch for new events" },
    { command: "eva tail --no-follow --json > log.ndjson", description: "Save the whole log" },
  ]),
)

export const find = Command.make("find", {
  pattern: optionalOperand("pattern", "Only these topics, such as '/orders/**'"),
  key: text("key", "Only events with this key"),
  tenant: onlyTenant,
  source: text("source", "Only this sender's, such as operator, user:ada or actor:billing"),
  ...period,
  where: repeated("where", "A field of the payload and its value, such as customer.id=42"),
  runtime: Flag.Boolean("runtime").pipe(
    Flag.withDescription("Include the events under /eva; --no-runtime leaves them out"),
    Flag.withDefault(true),
  ),
  limit: page.limit,
  before: optional(Flag.Int("before"), "Start below this seq"),
}).pipe(
  lazily(() => import("../commands/triage/Find.ts")),
  Command.withDescription("Search the stored events, newest first"),
  Command.withExamples([
    { command: "eva find --key acme" },
    { command: `eva find '/orders/**' --where customer.id=42 --since "2 hours"` },
  ]),
)

export const key = Command.make("key", {
  key: operand("key", "Such as a customer's or an order's ID"),
  tenant: text("tenant", "The tenant whose key it is"),
  limit: optional(Flag.Int("limit"), "How many to print in each list: 20 unless given, 1000 at most"),
}).pipe(
  lazily(() => import("../commands/triage/Key.ts")),
  Command.withDescription("Print a key's state, unfinished work, dead letters, timers, runs, sessions and events"),
  Command.withExamples([{ command: "eva key acme" }]),
)

export const invoke = Command.make("invoke", {
  target: operand("target", "An actor's or a capability's name, or a topic"),
  input: optionalOperand("input", "JSON"),
  key: text("key", "The instance that answers"),
  tenant: text("tenant", "The customer that it is for"),
  id: text("id", "The request's ID: the same one runs once, and gets the same response"),
  timeout: text("timeout", 'How long to wait, such as "30 seconds", or in milliseconds'),
  replyTo: text("reply-to", "Do not wait: the response is published to this topic"),
}).pipe(
  lazily(() => import("../commands/bus/Invoke.ts")),
  Command.withDescription("Call an actor and print its answer"),
  Command.withExamples([{ command: `eva invoke billing '{"cents":1200}' --key acme --timeout "5 seconds"` }]),
)

export const trace = Command.make("trace", {
  id: operand("id", "The ID of any event in the tree, or '#42' for the one with that seq"),
  tenant: text("tenant", "The tenant in which that ID was chosen"),
}).pipe(
  lazily(() => import("../commands/triage/Trace.ts")),
  Command.withDescription("Print what led to an event, what came of it, and where each subscriber is"),
  Command.withExamples([{ command: "eva emit /orders/placed --id order-7 && eva trace order-7" }]),
)

export const status = Command.make("status").pipe(
  lazily(() => import("../commands/bus/Status.ts")),
  Command.withDescription("Show each subscription's backlog"),
  Command.withExamples([{ command: "eva status --json | jq '[.subscriptions[].backlog] | add'" }]),
)

export const state = Command.make("state", {
  actor: operand("actor", "The actor's name"),
  key: optionalOperand("key", "The instance; leave it out for the one that gets events without a key"),
  tenant: text("tenant", "The tenant whose instance it is"),
  watch: toggle("watch", "Print it again after each change; for a workflow, the key's current run"),
}).pipe(
  lazily(() => import("../commands/bus/State.ts")),
  Command.withDescription("Print an actor's state for one key"),
  Command.withExamples([{ command: "eva state billing acme" }, { command: "eva state billing acme --watch" }]),
)

export const capabilities = Command.make("capabilities", {
  name: optionalOperand("name", "Only this capability"),
  probe: toggle("probe", "Look whether each provider could answer, without calling it"),
}).pipe(
  lazily(() => import("../commands/project/Capabilities.ts")),
  Command.withDescription("List capabilities with their providers and grants, or probe them"),
  Command.withExamples([{ command: "eva capabilities" }, { command: "eva capabilities repo.summary --probe" }]),
)

const loadSchedules = () => import("../commands/bus/Schedules.ts")

export const schedules = Command.make("schedules", {
  user: text("user", "Only those that this user has made"),
  tenant: onlyTenant,
}).pipe(
  lazily(loadSchedules, "list"),
  Command.withDescription("List the schedules with their next runs, fire one now, or remove one"),
  Command.withSubcommands([
    Command.make("run", { name: operand("name", 'As "eva schedules" prints it') }).pipe(
      lazily(loadSchedules, "fire"),
      Command.withDescription("Fire a schedule once, now. Its timetable is unchanged"),
      Command.withExamples([{ command: "eva schedules run support.digest" }]),
    ),
    Command.make("remove", { id: operand("id", 'As "eva schedules" prints it') }).pipe(
      lazily(loadSchedules, "remove"),
      Command.withDescription("Remove a schedule that was made at run time"),
      Command.withExamples([{ command: "eva schedules remove 3f9c2a1b07de" }]),
    ),
  ]),
  Command.withExamples([{ command: "eva schedules" }]),
)
