import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process"
import { once } from "node:events"
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join } from "node:path"
import { expect, onTestFinished } from "vitest"
import { bundled } from "../../../build/TestPrograms.ts"
import { type Outcome, runInRepeater } from "./Repeaters.ts"

export type { Outcome }

export const bin = bundled(new URL("../src/bin.ts", import.meta.url))

export const patiently = { timeout: 50_000, interval: 50 }

export interface Running {
  readonly child: ChildProcessWithoutNullStreams
  /** What it has printed so far. */
  readonly output: { readonly stdout: string; readonly stderr: string }
  readonly ended: Promise<Outcome>
}

export interface Options {
  readonly env?: Record<string, string>
  readonly input?: string | Uint8Array
}

const inherited = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^EVA_|^(?:https?|no)_proxy$/iu.test(name)),
)

/** Commands that only talk to the daemon. The others load a project's code or open its store, and need a new process. */
const CLIENT_COMMANDS = new Set(
  `approvals audit backup budgets chat dead emit export find import invoke key orphans pause prune release reload replay
  runs schedules sessions state status tail tenants token trace usage`.split(/\s+/u),
)

/** A temporary project folder in which `eva` runs in another process. Both end with the test. */
export class Project {
  readonly dir = mkdtempSync(join(tmpdir(), "eva-cli-"))
  readonly #started: Array<Running> = []
  readonly #finished = new AbortController()
  readonly #isSystemTest = expect.getState().testPath?.endsWith(".system.test.ts")

  constructor(files: Record<string, string> = {}) {
    for (const [name, content] of Object.entries(files)) this.write(name, content)
    onTestFinished(async () => {
      this.#finished.abort()
      for (const { child } of this.#started) child.kill("SIGKILL")
      await Promise.all(this.#started.map(({ ended }) => ended))
      rmSync(this.dir, { recursive: true })
    })
  }

  write(name: string, content: string): void {
    mkdirSync(dirname(join(this.dir, name)), { recursive: true })
    writeFileSync(join(this.dir, name), content)
  }

  start(args: ReadonlyArray<string>, { env }: Options = {}): Running {
    const child = spawn(process.execPath, [bin, ...args], { cwd: this.dir, env: { ...inherited, ...env } })
    const output = { stdout: "", stderr: "" }
    child.stdout.setEncoding("utf8").on("data", (text: string) => (output.stdout += text))
    child.stderr.setEncoding("utf8").on("data", (text: string) => (output.stderr += text))
    // A command that refuses its input stops reading it.
    child.stdin.on("error", () => {})
    const running = { child, output, ended: once(child, "close").then(() => ({ code: child.exitCode, ...output })) }
    this.#started.push(running)
    return running
  }

  /** Runs a command to its end. In a unit test, a client command without `env` reuses the process of an earlier one. */
  run(args: ReadonlyArray<string>, options: Options = {}): Promise<Outcome> {
    if (!this.#isSystemTest && CLIENT_COMMANDS.has(args[0]!) && !options.env)
      return runInRepeater({ args, dir: this.dir, input: options.input ?? "" }, inherited, this.#finished.signal)
    const { child, ended } = this.start(args, options)
    child.stdin.end(options.input)
    return ended
  }

  /** Runs a command that must succeed with `--json`, and gives the values that it printed. */
  async json(...args: ReadonlyArray<string>): Promise<Array<unknown>> {
    const { code, stdout, stderr } = await this.run([...args, "--json"])
    expect(code, stderr).toBe(0)
    return stdout.split("\n").flatMap((line) => (line === "" ? [] : [JSON.parse(line)]))
  }

  async serve(options?: Options): Promise<Running & { readonly url: string }> {
    const daemon = this.start(["serve", "--port", "0"], options)
    await expect.poll(() => daemon.output.stdout + daemon.output.stderr, patiently).toMatch(/Listening on|^eva: /mu)
    const url = /Listening on (\S+)/u.exec(daemon.output.stdout)?.[1]
    if (url === undefined) throw new Error(daemon.output.stderr)
    return { ...daemon, url }
  }
}

/** The text of an actor's file. */
export const actor = (definition: string): string =>
  `import { existsSync } from "node:fs"\nimport { defineActor, EvaError } from "evabus"\nexport default defineActor(${definition})`

export const counter = actor(`{
  on: "/count/**",
  emits: "/counted",
  state: { total: 0 },
  handle(event, ctx) {
    ctx.state.total += event.payload
    ctx.emit("/counted", ctx.state.total)
    return ctx.state
  },
}`)
