import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import { randomUUID } from "node:crypto"
import { cpSync, existsSync } from "node:fs"
import { join } from "node:path"
import { Client } from "eve/client"
import { benchDir, type Job, type Step } from "../harness/Job.ts"
import { millisUntilHealthy, startServer } from "../harness/Server.ts"
import { measureStart, type Served } from "./Start.ts"
import { measure, type Send } from "./Workload.ts"

const bin = join(benchDir, "node_modules/eve/bin/eve.js")
const password = randomUUID()

const envOf = (job: Job): NodeJS.ProcessEnv => ({
  ...process.env,
  BENCH_MODEL_URL: job.modelUrl,
  BENCH_PASSWORD: password,
})

/** `eve build` asks Vercel for a model catalogue, and no setting stops it. So it gets no network, and builds without. */
const build = (job: Job): string => {
  const dir = join(job.dir, "built")
  cpSync(join(benchDir, "projects/eve"), dir, { recursive: true })
  const isolated = ["--unshare-net", "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/run"]
  execFileSync("bwrap", [...isolated, process.execPath, bin, "build"], { cwd: dir, env: envOf(job), stdio: "pipe" })
  return dir
}

const newSession = async (client: Client): Promise<Send> => {
  const { session } = await client.sessions.create()
  return async (message) => {
    let text = ""
    let ended = false
    for await (const event of (await session.send(message)).stream()) {
      if (event.type === "content.delta") text += event.data.delta
      if (event.type !== "turn.settled") continue
      assert.ok(event.data.outcome === "completed", JSON.stringify(event.data))
      ended = true
    }
    assert.ok(ended, "The stream ended before the turn did.")
    return text
  }
}

/** A program and its arguments. */
type Command = readonly [string, (port: string) => Array<string>]

const eveStart: Command = [process.execPath, (port) => [bin, "start", "--host", "127.0.0.1", "--port", port]]

/** The server that `eve start` spawns and then stays beside, with the address that it would be given. */
const serverAlone: Command = [
  "env",
  (port) => [
    "HOST=127.0.0.1",
    "NITRO_HOST=127.0.0.1",
    `PORT=${port}`,
    `NITRO_PORT=${port}`,
    process.execPath,
    ".output/server/index.mjs",
  ],
]

const serve = async (job: Job, built: string, dir: string, command: Command): Promise<Served> => {
  if (!existsSync(join(dir, ".output"))) cpSync(built, dir, { recursive: true })
  // Killing `eve start` outright would leave its server running.
  const server = await startServer(...command, { cwd: dir, env: envOf(job), killSignal: "SIGTERM" })
  const baseUrl = `http://127.0.0.1:${server.port}`
  const readyMillis = await millisUntilHealthy(server, `${baseUrl}/eve/v1/health`)
  const client = new Client({ baseUrl, auth: { basic: { username: "bench", password } } })
  return { ...server, readyMillis, newSession: () => newSession(client) }
}

export const overHttp: Step = (job) => {
  const built = build(job)
  return measure(job, (dir) => serve(job, built, dir, eveStart))
}

export const start: Step = async (job) => {
  const built = build(job)
  await measureStart(job, () => serve(job, built, join(job.dir, "started"), eveStart))
  await measureStart(job, () => serve(job, built, join(job.dir, "alone"), serverAlone), "eve-server")
}
