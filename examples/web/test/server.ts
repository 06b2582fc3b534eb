// The app as web.system.test.ts runs it: the test decides when a reply goes on, and where the process is killed.
import { on } from "node:events"
import { StatementSync } from "node:sqlite"
import { runApp } from "../server/app.ts"
import { standInModel } from "../server/stand-in.ts"

const [data, port, killAt] = process.argv.slice(2)

const [all, run] = [Reflect.get(StatementSync.prototype, "all"), Reflect.get(StatementSync.prototype, "run")]
const kill = (): void => void process.kill(process.pid, "SIGKILL")
Object.assign(StatementSync.prototype, {
  all(this: StatementSync, ...values: Parameters<typeof all>) {
    const rows = all.apply(this, values)
    if (killAt === "before publishing" && rows.length > 0 && this.sourceSQL.includes("FROM outbox")) kill()
    return rows
  },
  run(this: StatementSync, ...values: Parameters<typeof run>) {
    if (killAt === "after publishing" && this.sourceSQL.startsWith("DELETE FROM outbox")) kill()
    return run.apply(this, values)
  },
})

const permits = on(process, "message")
const model = standInModel(async (word) => word === "Place " && permits.next())
await runApp({ data: data!, host: "127.0.0.1", port: Number(port), model })
process.exit()
