import { quote, unavailable } from "@evabus/core"
import { execFile, spawn } from "node:child_process"
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import { tmpdir } from "node:os"
import { posix } from "node:path"
import { createInterface } from "node:readline"
import type { Backend, Command } from "./Backend.ts"
import { Capture } from "./Capture.ts"
import type { Settings } from "./Definition.ts"
import { adviseIfMissing, supervise } from "./Supervise.ts"

/** The first start may have to pull the image. */
const START_TIMEOUT_MILLIS = 10 * 60 * 1000
const CPU_PERIOD_MICROS = 100_000
const ENGINE_ERROR_BYTES = 2000

/**
 * The container's first process. It prints who owns the workspace, which differs between rootful and rootless engines,
 * and then waits on its input. That input closes when the runtime dies, even by kill -9, and the container then ends.
 * It reads in a child, because a shell reaps orphaned processes only while it is in `wait`.
 */
const FIRST_PROCESS = "stat -c %u:%g /workspace || exit; exec 3<&0; read -r _ <&3 & wait $!"
/** Not the user of any command, so that no command can hold the first process's input open. */
const FIRST_USER = "65431:65431"

/** Background processes are killed here, because the engine would wait for them to close their output. */
const SHELL = '"$(command -v bash || echo sh)" -c "$0"; code=$?; kill -KILL -1 2>/dev/null; exit $code'

/** Both engines pass on the host's proxy settings, which may hold a password, unless these are set. */
const NO_PROXIES = ["http", "https", "ftp", "all", "no"].flatMap((kind) => [
  `${kind}_proxy=`,
  `${kind.toUpperCase()}_PROXY=`,
])

/**
 * A process group of its own keeps Ctrl-C in the terminal from reaching the engine's client. Podman leaves a file named
 * `oom` in its working folder when a container runs out of memory.
 */
const DETACHED = { detached: true, windowsHide: true, cwd: tmpdir() } as const

const runArguments = (
  name: string,
  { container: { image, cpus, processes }, hostNetwork }: Settings,
  { root, memoryBytes }: Command,
): Array<string> =>
  [
    ["run", "--rm", "--interactive", "--name", name, "--label", "evabus=sandbox", "--user", FIRST_USER],
    ["--network", hostNetwork ? "host" : "none", "--cap-drop", "ALL", "--security-opt", "no-new-privileges"],
    // `--cpus` is refused by Docker on a machine that has fewer.
    ["--cpu-period", `${CPU_PERIOD_MICROS}`, "--cpu-quota", `${Math.round(cpus * CPU_PERIOD_MICROS)}`],
    ["--memory", `${memoryBytes}`, "--memory-swap", `${memoryBytes}`, "--pids-limit", `${processes}`],
    ["--read-only", "--tmpfs", "/tmp:exec,mode=1777", "--volume", `${root}:/workspace:Z`, "--workdir", "/"],
    ["HOME=/tmp", "LANG=C.UTF-8", ...NO_PROXIES].flatMap((variable) => ["--env", variable]),
    ["--no-healthcheck", "--entrypoint", "sh", image, "-c", FIRST_PROCESS],
  ].flat()

interface Started {
  readonly name: string
  /** The workspace's owner, as the container sees it. */
  readonly user: string
  /** Settles once the container is gone. */
  end(this: void): Promise<unknown>
}

const start = async (settings: Settings, command: Command, cancel: AbortSignal): Promise<Started> => {
  const { engine, image } = settings.container
  const name = `evabus-${randomUUID()}`
  const client = spawn(engine, runArguments(name, settings, command), DETACHED)
  const said = new Capture(ENGINE_ERROR_BYTES)
  client.stderr.on("data", (chunk: Buffer) => said.add(chunk))
  // Writing fails if the container has ended already.
  client.stdin.on("error", () => {})
  const closed = once(client, "close").then(
    () => [],
    (error: Error) => (said.add(Buffer.from(error.message)), []),
  )
  const end = (): Promise<unknown> => (client.stdin.end("\n"), closed)

  const signal = AbortSignal.any([cancel, AbortSignal.timeout(START_TIMEOUT_MILLIS)])
  const ready = once(createInterface(client.stdout), "line", { signal }).catch(() => [])
  const [user]: Array<string> = await Promise.race([ready, closed])
  if (user !== undefined) return { name, user, end }

  client.kill()
  await end()
  // A client that is stopped between creating a container and starting it leaves the container behind.
  await new Promise((resolve) => execFile(engine, ["rm", "--force", name], resolve))
  cancel.throwIfAborted()
  // The model reads this, and must not learn the host's folders.
  const reason = said.text().replaceAll(settings.data, "<data folder>").trim()
  const cause = signal.aborted ? "It took over 10 minutes." : reason
  throw unavailable(`${engine} cannot start the image ${quote(image)}. ${cause}`)
}

/** Runs each command in a new container, so that only the workspace's files outlast it. */
export const container = (settings: Settings): Backend => ({
  isolated: true,
  async run(command, signal) {
    const { name, user, end } = await start(settings, command, signal)
    try {
      signal.throwIfAborted()
      const argv = [
        ["exec", "--user", user, "--workdir", posix.join("/workspace", command.cwd)],
        Object.entries(command.env).flatMap(([variable, value]) => ["--env", `${variable}=${value}`]),
        [name, "sh", "-c", SHELL, command.command],
      ].flat()
      const child = spawn(settings.container.engine, argv, { ...DETACHED, stdio: ["ignore", "pipe", "pipe"] })
      return adviseIfMissing(
        await supervise(child, () => void end(), command, signal),
        `This sandbox has only the programs of the image ${quote(settings.container.image)}. For others, the operator must choose another image in defineSandbox.`,
      )
    } finally {
      await end()
    }
  },
})
