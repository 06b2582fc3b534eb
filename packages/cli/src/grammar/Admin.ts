import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import { lazily, onlyTenant, operand, optional, optionalOperand, text, toggle } from "./Words.ts"

const loadBackups = () => import("../commands/store/Backups.ts")
const loadHold = () => import("../commands/store/Hold.ts")
const loadSteering = () => import("../commands/store/Steering.ts")
const loadDeletion = () => import("../commands/store/Deletion.ts")
const loadTransfer = () => import("../commands/store/Transfer.ts")

const actor = operand("actor", 'As "eva status" prints it')

export const backup = Command.make("backup", { to: operand("folder", "A new folder, on the daemon's machine") }).pipe(
  lazily(loadBackups, "backup"),
  Command.withDescription("Copy the store, its workspaces and its key, while the daemon serves"),
  Command.withExamples([{ command: 'eva backup "/var/backups/eva/$(date +%F)"' }]),
)

export const restore = Command.make("restore", {
  from: operand("folder", 'One that "eva backup" made'),
  replace: toggle("replace", "Set aside the store that is there"),
  check: toggle("check", "Only verify the backup"),
}).pipe(
  lazily(loadBackups, "restore"),
  Command.withDescription("Verify a backup, and make it this project's store, which starts held"),
  Command.withExamples([{ command: "eva restore /var/backups/eva/monday --replace" }]),
)

export const hold = Command.make("hold").pipe(
  lazily(loadHold, "hold"),
  Command.withDescription("Make the stopped project's store start held, after restoring it by other means"),
  Command.withExamples([{ command: "eva hold" }]),
)

export const release = Command.make("release", { yes: toggle("yes", "Release it, and not only list") }).pipe(
  lazily(loadHold, "release"),
  Command.withDescription("List what a restored store may run twice and which tokens come back, and let it run"),
  Command.withExamples([{ command: "eva release" }, { command: "eva release --yes" }]),
)

export const pause = Command.make("pause", {
  actor,
  ahead: toggle("ahead", "Take a name that is not deployed yet"),
}).pipe(
  lazily(loadSteering, "pause"),
  Command.withDescription("Start nothing more for an actor or an agent. Its events wait"),
  Command.withExamples([{ command: "eva pause billing" }]),
)

export const resume = Command.make("resume", { actor }).pipe(
  lazily(loadSteering, "resume"),
  Command.withDescription("Let a paused actor or agent go on"),
  Command.withExamples([{ command: "eva resume billing" }]),
)

export const orphans = Command.make("orphans").pipe(
  lazily(loadSteering, "listOrphans"),
  Command.withDescription("List, drop or rename what removed actors have left"),
  Command.withSubcommands([
    Command.make("drop", { actor }).pipe(
      lazily(loadSteering, "drop"),
      Command.withDescription("Delete an orphan's backlog, dead letters, state and timers"),
      Command.withExamples([{ command: "eva orphans drop billing" }]),
    ),
    Command.make("rename", {
      actor,
      to: operand("successor", "An actor that is in the project"),
      prefer: optional(Flag.Literals("prefer", ["old", "new"]), "Whose state to keep for a key that both have"),
    }).pipe(
      lazily(loadSteering, "rename"),
      Command.withDescription("Hand an orphan's backlog, dead letters, state and timers to another actor"),
      Command.withExamples([{ command: "eva orphans rename billing invoices" }]),
    ),
  ]),
  Command.withExamples([{ command: "eva orphans" }]),
)

export const replay = Command.make("replay", {
  actor,
  after: Flag.Int("after").pipe(Flag.withDescription("Only events past this seq; 0 is the start")),
  through: optional(Flag.Int("through"), "The last seq to take; the log's end by default"),
  pattern: text("pattern", "Only these topics, of those that it hears"),
}).pipe(
  lazily(loadSteering, "replay"),
  Command.withDescription("Deliver stored events again, to one actor alone. Its steps run again"),
  Command.withExamples([{ command: "eva replay search-index --after 1200 --through 1900" }]),
)

export const prune = Command.make("prune", {
  pattern: text("pattern", "Only these topics"),
  maxAge: text("max-age", 'Delete what is older, such as "30 days"'),
  maxBytes: optional(Flag.Int("max-bytes"), "Keep only this much of the newest"),
  dryRun: toggle("dry-run", "Count, and delete nothing"),
}).pipe(
  lazily(loadDeletion, "prune"),
  Command.withDescription("Delete old events that nothing needs, by these flags or by retention in eva.yaml"),
  Command.withExamples([{ command: `eva prune --pattern '/metrics/**' --max-age '7 days' --dry-run` }]),
)

export const tenants = Command.make("tenants").pipe(
  Command.withDescription("Erase all that belongs to one customer"),
  Command.withSubcommands([
    Command.make("delete", { tenant: operand("tenant", "As its events and tokens name it") }).pipe(
      lazily(loadDeletion, "deleteTenant"),
      Command.withDescription("Stop a tenant's work, and erase its events, states, sessions, notes and tokens"),
      Command.withExamples([{ command: "eva tenants delete acme" }]),
    ),
  ]),
  Command.withExamples([{ command: "eva tenants delete acme" }]),
)

export const compact = Command.make("compact").pipe(
  lazily(loadDeletion, "compact"),
  Command.withDescription("Write the store anew without what was deleted. The bus waits meanwhile"),
  Command.withExamples([{ command: "eva compact" }]),
)

export const exportEvents = Command.make("export", {
  file: optionalOperand("file", "A new file; standard output by default"),
  pattern: text("pattern", "Only these topics"),
  tenant: onlyTenant,
  after: optional(Flag.Int("after"), "Only events past this seq"),
}).pipe(
  lazily(loadTransfer, "exportEvents"),
  Command.withDescription("Write the log as JSONL"),
  Command.withExamples([{ command: "eva export events.jsonl" }, { command: "eva export | jq .topic" }]),
)

export const importEvents = Command.make("import", {
  file: operand("file", 'What "eva export" wrote, or - for standard input'),
  derived: toggle("derived", "Also publish what actors and agents emitted, where they will not emit it again"),
}).pipe(
  lazily(loadTransfer, "importEvents"),
  Command.withDescription("Publish exported events under their own IDs and senders. Actors handle them"),
  Command.withExamples([{ command: "eva import events.jsonl" }]),
)

export const sql = Command.make("sql", {
  query: operand("query", "One SELECT, in SQLite's dialect"),
  timeout: text("timeout", 'When it is stopped, such as "30 seconds": 10 seconds unless given, 60 at most'),
}).pipe(
  lazily(() => import("../commands/triage/Sql.ts")),
  Command.withDescription("Query the views events, state, runs, sessions, usage and dead_letters"),
  Command.withExamples([{ command: 'eva sql "SELECT topic, count(*) FROM events GROUP BY topic"' }]),
)

export const doctor = Command.make("doctor", {
  deep: toggle("deep", "Read every page of the store, and try each sandbox"),
}).pipe(
  lazily(() => import("../commands/store/Doctor.ts")),
  Command.withDescription("Check the versions, the store, keys, sandboxes and connections"),
  Command.withExamples([{ command: "eva doctor" }, { command: "eva doctor --deep" }]),
)

export const migrate = Command.make("migrate", {
  to: Flag.String("to").pipe(Flag.withDescription("The URL of a PostgreSQL database that has no store yet")),
}).pipe(
  lazily(() => import("../commands/store/Migrate.ts")),
  Command.withDescription("Move the stopped project's store from SQLite to PostgreSQL, and verify it"),
  Command.withExamples([{ command: "eva migrate --to postgres://eva:secret@db.internal/eva" }]),
)
