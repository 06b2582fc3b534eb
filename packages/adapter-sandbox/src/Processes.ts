import type { CommandResult } from "@evabus/session"
import { spawn } from "node:child_process"
import { dirname, join, posix } from "node:path"
import type { Backend, Command } from "./Backend.ts"
import { findProgram, isWithin, type Settings } from "./Definition.ts"
import { adviseIfMissing, supervise } from "./Supervise.ts"

// Descriptor 3 closes when the runtime dies, even by kill -9, and the watcher then ends the process group.
const LAUNCHER = `ulimit -d "$0" 2>/dev/null; ({ read -r -u 3; kill -KILL 0; } >/dev/null 2>&1 &); exec "$@" 3<&-`

/** Runs `argv` in a process group of its own, and leaves none of that group behind. */
const runGroup = (argv: ReadonlyArray<string>, command: Command, signal: AbortSignal): Promise<CommandResult> => {
  const { root, cwd, env, memoryBytes } = command
  const child = spawn(findProgram("bash")!, ["-c", LAUNCHER, String(Math.floor(memoryBytes / 1024)), ...argv], {
    cwd: join(root, cwd),
    env,
    detached: true,
    stdio: ["ignore", "pipe", "pipe", "pipe"],
  })
  const kill = (): void => {
    try {
      if (child.pid !== undefined) process.kill(-child.pid, "SIGKILL")
    } catch {
      // The group is gone already.
    }
  }
  return supervise(child, kill, command, signal)
}

const LOCALE = { LANG: "C.UTF-8" }

export const host: Backend = {
  isolated: false,
  run(command, signal) {
    const env = { ...LOCALE, PATH: process.env["PATH"] ?? "", HOME: command.root, ...command.env }
    return runGroup([findProgram("bash")!, "-c", command.command], { ...command, env }, signal)
  },
}

// Not all of /usr: container images keep the project itself in /usr/src.
const SYSTEM = [
  ...["bin", "sbin", "lib", "lib32", "lib64"].map((name) => `/${name}`),
  ...["bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share"].flatMap((name) => [
    `/usr/${name}`,
    `/usr/local/${name}`,
  ]),
  "/etc/alternatives",
  "/etc/ld.so.cache",
]
const NETWORK = ["/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs"]

/** Many programs fail without a name for their user, or for `localhost`. The host's own files would say too much. */
const MADE_UP = Object.entries({
  "/etc/passwd": `sandbox:x:${process.getuid?.()}:${process.getgid?.()}::/tmp:/bin/bash`,
  "/etc/group": `sandbox:x:${process.getgid?.()}:`,
  "/etc/hosts": "127.0.0.1 localhost sandbox",
}).map(([path, text], index) => ({ path, text, descriptor: String(4 + index) }))
/** bwrap takes a file's content only from a descriptor. */
const FEEDER = `exec "$0" "$@" ${MADE_UP.map(({ text, descriptor }) => `${descriptor}<<<'${text}'`).join(" ")}`

export const bubblewrap = ({ data, hostNetwork }: Settings): Backend => {
  const shown = hostNetwork ? [...SYSTEM, ...NETWORK] : SYSTEM
  const hidden = [data, dirname(data), process.cwd()].filter((path) =>
    SYSTEM.some((folder) => path !== folder && isWithin(folder, path)),
  )
  return {
    isolated: true,
    async run(command, signal) {
      const { root, cwd, memoryBytes } = command
      const env = { ...LOCALE, PATH: "/opt/bin:/usr/local/bin:/usr/bin:/bin", HOME: "/tmp", ...command.env }
      const argv = [
        [findProgram("bash")!, "-c", FEEDER],
        [findProgram("bwrap")!, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--hostname", "sandbox"],
        hostNetwork ? ["--share-net"] : [],
        MADE_UP.flatMap(({ path, descriptor }) => ["--file", descriptor, path]),
        shown.flatMap((path) => ["--ro-bind-try", path, path]),
        hidden.flatMap((path) => ["--tmpfs", path, "--remount-ro", path]),
        ["--ro-bind", process.execPath, "/opt/bin/node", "--proc", "/proc", "--dev", "/dev"],
        // These live in memory, so each is either bounded or read-only.
        ["/tmp", "/dev/shm"].flatMap((path) => ["--size", String(memoryBytes), "--tmpfs", path]),
        ["--bind", root, "/workspace", "--remount-ro", "/dev", "--remount-ro", "/"],
        ["--chdir", posix.join("/workspace", cwd), "--clearenv"],
        Object.entries(env).flatMap((entry) => ["--setenv", ...entry]),
        ["/bin/bash", "-c", command.command],
      ].flat()
      return adviseIfMissing(
        await runGroup(argv, { ...command, env: {} }, signal),
        `This sandbox, bubblewrap, has only the system's programs. For others, the operator must install them, or choose backend: "docker" or "podman" with an image in defineSandbox.`,
      )
    },
  }
}
