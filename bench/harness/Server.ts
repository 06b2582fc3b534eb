import { spawn, type SpawnOptions } from "node:child_process"
import { once } from "node:events"
import { get } from "node:http"
import { connect, createServer } from "node:net"
import { until } from "./Measure.ts"

const OUTPUT_KEPT_CHARACTERS = 4000

export interface Server extends AsyncDisposable {
  readonly port: number
  readonly pid: number
  /** `performance.now()` just before it was spawned. */
  readonly spawnedAt: number
}

export const freePort = async (): Promise<number> => {
  await using probe = createServer().listen(0, "127.0.0.1")
  await once(probe, "listening")
  const address = probe.address()
  if (address === null || typeof address === "string") throw new Error("Found no free port on loopback.")
  return address.port
}

const accepts = (port: number): Promise<boolean> => {
  const socket = connect(port, "127.0.0.1")
  return once(socket, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy())
}

/** Starts a program on a free loopback port and waits until it accepts connections. If it dies, so does this process. */
export const startServer = async (
  program: string,
  args: (port: string) => Array<string>,
  { killSignal = "SIGKILL", ...options }: Pick<SpawnOptions, "cwd" | "env" | "killSignal"> = {},
): Promise<Server> => {
  const port = await freePort()
  const spawnedAt = performance.now()
  const child = spawn(program, args(String(port)), { ...options, stdio: ["ignore", "pipe", "pipe"] })
  let output = ""
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text: string) => (output = (output + text).slice(-OUTPUT_KEPT_CHARACTERS)))
  }
  const died = (): never => {
    throw new Error(`${child.spawnargs.join(" ")} ended with ${child.exitCode ?? child.signalCode}:\n${output}`)
  }
  const abandon = (): void => void child.kill(killSignal)
  child.on("close", died)
  process.on("exit", abandon)
  await until(() => accepts(port))
  return {
    port,
    pid: child.pid ?? NaN,
    spawnedAt,
    async [Symbol.asyncDispose]() {
      child.off("close", died).kill("SIGTERM")
      await once(child, "close")
      process.off("exit", abandon)
    },
  }
}

// Not `fetch`, whose first call loads enough code to slow down the start that is being timed.
const isHealthy = (url: string): Promise<boolean> =>
  new Promise((resolve, reject) => {
    get(url, { agent: false }, (response) => resolve(response.resume().statusCode === 200)).on("error", reject)
  })

/** The time from spawning `server` to the first 200 from `url`. */
export const millisUntilHealthy = async (server: Server, url: string): Promise<number> => {
  await until(() => isHealthy(url))
  return performance.now() - server.spawnedAt
}
