import * as Command from "effect/cli/Command"
import * as Admin from "./grammar/Admin.ts"
import * as Bus from "./grammar/Bus.ts"
import * as Project from "./grammar/Project.ts"
import * as Runs from "./grammar/Runs.ts"
import * as Sessions from "./grammar/Sessions.ts"
import * as Spending from "./grammar/Spending.ts"
import * as Triage from "./grammar/Triage.ts"
import { root } from "./grammar/Words.ts"

/** Every command, in the order that the help lists them. */
export const eva = root.pipe(
  Command.withSubcommands([
    Project.init,
    Project.dev,
    Project.build,
    Project.types,
    Project.serve,
    Project.reload,
    Project.webConsole,
    Project.info,
    Bus.emit,
    Bus.tail,
    Bus.invoke,
    Bus.find,
    Bus.trace,
    Bus.key,
    Runs.runs,
    Triage.dead,
    Triage.bulk,
    Triage.repro,
    Bus.status,
    Bus.state,
    Admin.pause,
    Admin.resume,
    Admin.replay,
    Admin.orphans,
    Admin.backup,
    Admin.restore,
    Admin.hold,
    Admin.release,
    Admin.exportEvents,
    Admin.importEvents,
    Admin.prune,
    Admin.tenants,
    Admin.compact,
    Admin.sql,
    Admin.doctor,
    Admin.migrate,
    Bus.capabilities,
    Sessions.chat,
    Sessions.acp,
    Sessions.mcp,
    Sessions.sessions,
    Sessions.approvals,
    Sessions.audit,
    Spending.usage,
    Spending.budgets,
    Sessions.memory,
    Bus.schedules,
    Sessions.token,
    Project.evaluate,
  ]),
  Command.withExamples([
    { command: "eva serve", description: "Run the actors of the current folder" },
    { command: `eva emit /orders/placed '{"cents":1200}' --key acme`, description: "Publish from another terminal" },
    { command: "EVA_URL=https://bus.example.com EVA_TOKEN=... eva status", description: "Reach a daemon elsewhere" },
  ]),
)
