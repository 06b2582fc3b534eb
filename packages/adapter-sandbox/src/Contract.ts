import { Findings } from "@evabus/agent-runtime"
import type { Sandbox } from "@evabus/session"
import { once } from "node:events"
import { existsSync } from "node:fs"
import { mkdir, mkdtemp, readFile, rm, symlink, writeFile } from "node:fs/promises"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { defineSandbox, parseSandbox, type SandboxOptions } from "./Definition.ts"
import { Workspaces } from "./Workspace.ts"

import assert from "node:assert/strict"

/** One requirement for every back end. `run` rejects if the back end under test does not meet it. */
export interface SandboxCheck {
  readonly name: string
  run(
    this: void,
    backend: NonNullable<SandboxOptions["backend"]>,
    options?: Pick<SandboxOptions, "image">,
  ): Promise<void>
}

interface Bench {
  /** A temporary folder that holds `data` and `seed`. */
  readonly folder: string
  /** Each call is a new start of the runtime on the same data folder. */
  open(this: void, options?: SandboxOptions & { id?: string; signal?: AbortSignal }): Sandbox
}

const check = (name: string, body: (bench: Bench) => Promise<void>): SandboxCheck => ({
  name,
  async run(backend, { image } = {}) {
    const folder = await mkdtemp(join(tmpdir(), "evabus-sandbox-"))
    const opened: Array<Workspaces> = []
    const open: Bench["open"] = ({ id = "one", signal = new AbortController().signal, ...options } = {}) => {
      const findings = new Findings()
      const definition = defineSandbox({ backend, image, seed: join(folder, "seed"), ...options })
      const settings = parseSandbox(definition, join(folder, "data"), findings, [])
      findings.settle()
      opened.push(new Workspaces(settings))
      return opened.at(-1)!.open(id, signal)
    }
    try {
      await mkdir(join(folder, "seed/src"), { recursive: true })
      await writeFile(join(folder, "seed/src/a.txt"), "seeded\n")
      await writeFile(join(folder, "outside.txt"), "not yours\n")
      await body({ folder, open })
    } finally {
      await Promise.all(opened.map((workspaces) => workspaces.close()))
      await rm(folder, { recursive: true, force: true })
    }
  },
})

const denied = { kind: "permission_denied" }

/** What every sandbox back end must do, as plain checks for any test runner. */
export const sandboxContract: ReadonlyArray<SandboxCheck> = [
  check("a command gives its two streams and its exit code", async ({ open }) => {
    const result = await open().run("echo 'héllo 🙂' | cat; echo oops >&2; exit 3")
    assert.deepEqual(result, { exitCode: 3, stdout: "héllo 🙂\n", stderr: "oops\n" })
  }),

  check("commands and file operations see the same files", async ({ open }) => {
    const sandbox = open()
    await sandbox.writeFile("/workspace/src/deep/b.txt", "día\n")
    await sandbox.run("cat a.txt deep/b.txt > ../both.txt", { cwd: "src" })
    assert.equal(await sandbox.readFile("both.txt"), "seeded\ndía\n")
  }),

  check("a link that a command makes leads where it says", async ({ open }) => {
    const sandbox = open()
    assert.equal((await sandbox.run('ln -s "$PWD/src/a.txt" link; cat link')).stdout, "seeded\n")
    assert.equal(await sandbox.readFile("link"), "seeded\n")
  }),

  check("a here-document keeps its indentation", async ({ open }) => {
    assert.equal((await open().run("cat <<'END'\n    a\n\tb\nEND")).stdout, "    a\n\tb\n")
  }),

  check("a workspace is one session's, is seeded once, and outlives a restart", async ({ open, folder }) => {
    await open({ id: ".." }).run("echo changed > src/a.txt")
    assert.equal(await open({ id: ".." }).readFile("src/a.txt"), "changed\n")
    assert.equal(await open({ id: "__proto__" }).readFile("src/a.txt"), "seeded\n")
    assert.equal(await readFile(join(folder, "seed/src/a.txt"), "utf8"), "seeded\n")
  }),

  check("the environment holds only what was declared, and no shell state is kept", async ({ open }) => {
    const name = "EVABUS_CONTRACT_PROBE"
    process.env[name] = "leaked"
    try {
      const sandbox = open({ env: { DECLARED: "a b" } })
      await sandbox.run("export KEPT=1; cd src")
      const { stdout } = await sandbox.run(`echo "$${name}|$KEPT|$DECLARED|$GIVEN"; ls`, { env: { GIVEN: "$(x)" } })
      assert.equal(stdout, "||a b|$(x)\nsrc\n")
    } finally {
      delete process.env[name]
    }
  }),

  check("a command is stopped at its time limit, and the next one runs", async ({ open }) => {
    const sandbox = open()
    const { exitCode, stopped } = await sandbox.run("while true; do :; done", { timeout: 500 })
    assert.deepEqual({ exitCode, stopped }, { exitCode: 124, stopped: "timeout" })
    assert.equal((await sandbox.run("echo next")).stdout, "next\n")
  }),

  check("long output keeps its start and its end", async ({ open }) => {
    const { stdout } = await open({ limits: { outputBytes: 100 } }).run("seq 1 20000")
    assert.match(stdout, /^1\n2\n.{0,50}\[\d+ bytes are left out here\.\].{0,50}\n20000\n$/su)
  }),

  check("a command that passes the memory limit fails, and the next one runs", async ({ open }) => {
    const sandbox = open({ limits: { memoryBytes: 96 * 1024 * 1024 } })
    const { exitCode, stdout } = await sandbox.run('x=0123456789; for i in $(seq 24); do x="$x$x"; done; echo survived')
    assert.notEqual(exitCode, 0)
    assert.equal(stdout, "")
    assert.equal((await sandbox.run("echo next")).stdout, "next\n")
  }),

  check("cancelling ends a command and all that it started", async ({ open }) => {
    const watcher = open()
    await watcher.writeFile("beats", "")
    const beating = "(while true; do echo x >> beats; sleep 0.02; done) & wait"
    // A workspace does one thing at a time, so only afterwards can we see whether the command had begun.
    for (let millis = 200; (await watcher.readFile("beats")) === ""; millis *= 2) {
      await assert.rejects(open({ signal: AbortSignal.timeout(millis) }).run(beating))
    }
    const beats = await watcher.readFile("beats")
    await watcher.run("sleep 0.2")
    assert.equal(await watcher.readFile("beats"), beats)
  }),

  check("no path or link leads a file operation out of the workspace", async ({ open, folder }) => {
    await symlink(join(folder, "outside.txt"), join(folder, "seed/out"))
    await symlink(join(folder, "absent.txt"), join(folder, "seed/dangling"))
    await symlink("../../..", join(folder, "seed/up"))
    await symlink("/workspace/src", join(folder, "seed/in"))
    const sandbox = open()
    for (const path of ["out", "dangling", "up/outside.txt", "src/../../x", join(folder, "outside.txt")]) {
      await assert.rejects(sandbox.readFile(path), denied)
      await assert.rejects(sandbox.writeFile(path, "x"), denied)
    }
    assert.deepEqual((await sandbox.grep("not yours")).items, [])
    assert.equal(await sandbox.readFile("in/a.txt"), "seeded\n")
  }),

  check("secrets files are not seeded, read, listed or searched", async ({ open, folder }) => {
    await writeFile(join(folder, "seed/.env"), "KEY=seeded\n")
    await symlink(".env", join(folder, "seed/alias"))
    const sandbox = open()
    assert.equal((await sandbox.run("cat .env; echo KEY=made > .env")).stdout, "")
    for (const path of [".env", "alias", ".eva/token"]) await assert.rejects(sandbox.readFile(path), denied)
    assert.deepEqual((await sandbox.glob("**")).items, ["src/a.txt"])
    assert.deepEqual((await sandbox.grep("KEY")).items, [])
  }),

  check("where isolated, a command reaches neither the host's files nor its network", async ({ open, folder }) => {
    const outside = join(folder, "outside.txt")
    await symlink(outside, join(folder, "seed/out"))
    const sandbox = open()
    const { isolated } = sandbox.policy
    const { stdout } = await sandbox.run(`cat '${outside}' out; echo x > '${folder}/made'`)
    assert.equal(stdout.includes("not yours"), !isolated)
    assert.equal(existsSync(join(folder, "made")), !isolated)

    let connections = 0
    const server = createServer().on("connection", (socket) => {
      connections++
      socket.destroy()
    })
    await once(server.listen(0, "127.0.0.1"), "listening")
    // A TCP server that listens has this kind of address.
    const { port } = server.address() as AddressInfo
    await sandbox
      .run(`curl -s http://127.0.0.1:${port}/; cat < /dev/tcp/127.0.0.1/${port}`)
      .finally(() => server.close())
    assert.equal(connections > 0, !isolated)
  }),
]
