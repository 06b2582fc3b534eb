import assert from "node:assert/strict"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { request } from "undici"
import type { Job, Step } from "../harness/Job.ts"
import { until } from "../harness/Measure.ts"
import { freePort, startServer } from "../harness/Server.ts"
import { type Connections, connectionsTo } from "./Connections.ts"
import { HTTP_STEPS, measureServed } from "./Workload.ts"

// The program itself: the package's command is a Node process around it, which cannot pass a SIGKILL on.
const program = fileURLToPath(
  import.meta.resolve(`@restatedev/restate-server-${process.platform}-${process.arch}/bin/restate-server`),
)

const configOf = (admin: string, ingress: string): string => `
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
default-num-partitions = 1
log-filter = "warn"

[admin]
bind-address = "${admin}"

[ingress]
bind-address = "${ingress}"
`

const answers = (url: string): Promise<boolean> =>
  request(url).then(
    ({ statusCode, body }) => body.dump().then(() => statusCode === 200),
    () => false,
  )

/** Starts Restate and the process with its handlers, and calls `work` with connections to its ingress. */
export const withRestate = async (job: Job, work: (http: Connections) => Promise<void>): Promise<void> => {
  await using service = await startServer(
    process.execPath,
    (port) => [join(import.meta.dirname, "restate-service.ts"), port],
    // By default the SDK logs the start and the end of each invocation.
    { env: { ...process.env, RESTATE_LOGGING: "WARN" } },
  )
  const admin = `127.0.0.1:${await freePort()}`
  const ingress = `127.0.0.1:${await freePort()}`
  const config = join(job.dir, "restate.toml")
  writeFileSync(config, configOf(admin, ingress))
  await using _server = await startServer(program, (port) => ["--config-file", config, "--bind-port", port], {
    cwd: job.dir,
  })

  await until(() => answers(`http://${admin}/health`))
  const registered = await request(`http://${admin}/deployments`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ uri: `http://127.0.0.1:${service.port}` }),
  })
  assert.equal(registered.statusCode, 201, await registered.body.text())
  // The ingress hears of a deployment a moment after it is registered.
  await until(() => answers(`http://${ingress}/counter/ready/read`))

  await using http = connectionsTo(`http://${ingress}`)
  await work(http)
}

export const overHttp: Step = (job) =>
  withRestate(job, (http) =>
    measureServed(job, {
      add: (key) => http.send(key, `/counter/${key}/add`, HTTP_STEPS),
      read: (key) => http.send(key, `/counter/${key}/read`),
    }),
  )
