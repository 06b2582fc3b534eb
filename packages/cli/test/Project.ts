import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process"
import { once } from "node:events"
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join } from "node:path"
import { expect, onTestFinished } from "vitest"
import { bundled } from "../../../build/TestPrograms.ts"
import { type Command, type Outcome, Repeaters } from "./Repeaters.ts"

export type { Outcome }

export const bin = bundled(new URL("../src/bin.ts", import.meta.url))

export const patiently = { timeout: 50_000, interval: 50 }

export interface Running extends Command {
  readonly child: ChildProcessWithoutNullStreams
}

export interface Options {
  readonly env?: Record<string, string>
  readonly input?: string | Uint8Array
}

const inherited = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^EVA_|^(?:https?|no)_proxy$/iu.test(name)),
)

// A process that has hosted a project goes on using its log, so daemons have processes of their own.
const [commands, daemons] = [new Repeaters(inherited), new Repeaters(inherited)]

const urlOf = async ({ output }: Command): Promise<string> => {
  await expect
    .poll(() => output.stdout + output.stderr, { ...patiently, interval: 10 })
    .toMatch(/Listening on|^eva: /mu)
  const url = /Listening on (\S+)/u.exec(output.stdout)?.[1]
  if (url === undefined) throw new Error(output.stderr)
  return url
}

/** A temporary project folder in which `eva` runs in another process. Both end with the test. */
export class Project {
  readonly dir = mkdtempSync(join(tmpdir(), "eva-cli-"))
  readonly #started: Array<Command & { readonly stop: () => void }> = []
  readonly #isSystemTest = expect.getState().testPath?.endsWith(".system.test.ts")

  constructor(files: Record<string, string> = {}) {
    for (const [name, content] of Object.entries(files)) this.write(name, content)
    onTestFinished(async () => {
      for (const { stop } of this.#started) stop()
      await Promise.all(this.#started.map(({ ended }) => ended))
      rmSync(this.dir, { recursive: true })
    })
  }

  write(name: string, content: string): void {
    mkdirSync(dirname(join(this.dir, name)), { recursive: true })
    writeFileSync(join(this.dir, name), content)
  }

  /** Starts a command in a new process. */
  start(args: ReadonlyArray<string>, { env }: Options = {}): Running {
    const child = spawn(process.execPath, [bin, ...args], { cwd: this.dir, env: { ...inherited, ...env } })
    const output = { stdout: "", stderr: "" }
    child.stdout.setEncoding("utf8").on("data", (text: string) => (output.stdout += text))
    child.stderr.setEncoding("utf8").on("data", (text: string) => (output.stderr += text))
    // A command that refuses its input stops reading it.
    child.stdin.on("error", () => {})
    const running = { child, output, ended: once(child, "close").then(() => ({ code: child.exitCode, ...output })) }
    this.#started.push({ ...running, stop: () => void child.kill("SIGKILL") })
    return running
  }

  /** Runs a command to its end. In a unit test, one without `env` reuses the process of an earlier command. */
  run(args: ReadonlyArray<string>, options: Options = {}): Promise<Outcome> {
    return this.#isSystemTest || options.env
      ? this.runAlone(args, options)
      : this.#repeat(commands, args, options.input).ended
  }

  /** Runs a command to its end in a new process. */
  runAlone(args: ReadonlyArray<string>, options: Options = {}): Promise<Outcome> {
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

  /** Starts a daemon in a new process, which the test may kill. */
  async serve(options?: Options): Promise<Running & { readonly url: string }> {
    const daemon = this.start(["serve", "--port", "0"], options)
    return { ...daemon, url: await urlOf(daemon) }
  }

  /** Starts a daemon in the process of an earlier one. It must have no endless work when the test ends. */
  async host(): Promise<Command & { readonly url: string }> {
    const daemon = this.#repeat(daemons, ["serve", "--port", "0"])
    return { ...daemon, url: await urlOf(daemon) }
  }

  #repeat(repeaters: Repeaters, args: ReadonlyArray<string>, input: Options["input"] = ""): Command {
    const command = repeaters.start({ args, dir: this.dir, input })
    this.#started.push(command)
    return command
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
