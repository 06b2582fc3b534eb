import { randomUUID } from "node:crypto"
import { cpSync, mkdirSync, symlinkSync } from "node:fs"
import { basename, join } from "node:path"
import { createClient } from "evabus/client"
import manifest from "../../package.json" with { type: "json" }
import { benchDir, type Job, profileFlags, rootDir } from "./Job.ts"
import { millisUntilHealthy, startServer } from "./Server.ts"

export interface Daemon extends AsyncDisposable {
  readonly client: ReturnType<typeof createClient>
  readonly url: string
  readonly token: string
  readonly pid: number
  /** From spawning `eva serve` to the first 200 from `/v1/health`. */
  readonly readyMillis: number
}

/** Copies `bench/projects/<project>` to `dir`, with evabus installed in it. */
export const createProject = (job: Job, project: string, dir: string): void => {
  cpSync(join(benchDir, "projects", project), dir, { recursive: true })
  mkdirSync(join(dir, "node_modules"))
  symlinkSync(job.source ? join(rootDir, "packages/runtime") : rootDir, join(dir, "node_modules/evabus"), "junction")
}

/** The file behind the `eva` command. */
export const evaBin = (job: Job): string => join(rootDir, job.source ? "packages/cli/src/bin.ts" : manifest.bin.eva)

/** Runs `eva serve` in a project's folder. */
export const serve = async (
  job: Job,
  dir: string,
  flags: Array<string> = [],
  env: NodeJS.ProcessEnv = {},
): Promise<Daemon> => {
  const token = randomUUID()
  const server = await startServer(
    process.execPath,
    (port) => [...profileFlags(job, `serve-${basename(dir)}`), evaBin(job), "serve", "--port", port, ...flags],
    { cwd: dir, env: { ...process.env, ...env, EVA_TOKEN: token, BENCH_MODEL_URL: job.modelUrl } },
  )
  const url = `http://127.0.0.1:${server.port}`
  const readyMillis = await millisUntilHealthy(server, `${url}/v1/health`)
  const client = createClient({ url, token })
  return {
    client,
    url,
    token,
    pid: server.pid,
    readyMillis,
    async [Symbol.asyncDispose]() {
      await client.close()
      await server[Symbol.asyncDispose]()
    },
  }
}
