// Run with a small file system as its first argument, and a roomy folder as its second. Prints what it saw.
import { createRuntime, EvaError, verifyBackup } from "@evabus/runtime"
import { existsSync } from "node:fs"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"

const [disk, elsewhere] = process.argv.slice(2)
const options = { data: join(disk!, "data"), logLevel: "none" } as const
const events = Array.from({ length: 5 }, () => ({ topic: "/old", payload: "x".repeat(100_000) }))
const reason = (error: unknown): string => EvaError.from(error).message
{
  await using first = await createRuntime(options)
  for (let batch = 0; batch < 80; batch++) await first.publish(events)
}
await using eva = await createRuntime(options)
while (!existsSync(join(options.data, "reserve"))) await sleep(10)
const fill = async (): Promise<never> => {
  for (;;) await eva.publish(events)
}
const refusal = await fill().catch(reason)
const compact = await eva.admin.compact().catch(reason)
const { path, head } = await eva.admin.backup({ to: join(elsewhere!, "backup") })
await verifyBackup(path)
const pruned = await eva.admin.prune({ rules: [{ maxBytes: 1_000_000 }] })
const { bytes } = await eva.admin.compact()
const { seq } = await eva.publish({ topic: "/new" })
process.stdout.write(JSON.stringify({ refusal, compact, head, pruned: pruned.events, bytes, seq }))
