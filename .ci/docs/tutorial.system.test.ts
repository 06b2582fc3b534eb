// Follows docs/start/tutorial.md as a reader would, on the last build. A `console` block is commands and what they print,
// a `ts` block is a file to save, and a `text` block is what the first terminal prints.
import { spawn } from "node:child_process"
import { once } from "node:events"
import { mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join } from "node:path"
import { expect, onTestFinished, test, vi } from "vitest"
import { readPage } from "./Page.ts"

const repository = join(import.meta.dirname, "../..")
const patiently = { timeout: 120_000, interval: 200 }
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(?:EVA_|npm_|MODEL$)/u.test(name)))

/** Commands that only look, and so can be repeated until the work that they look at is done. */
const LOOKS = /^npx eva (?:state|trace|sessions show) /u
/** What a command that is meant to fail prints. Any other must exit with 0. */
const FAILURE = /eva: |waits for a person|The check failed/u

/** These lines, in order. `…` stands for any text, and `<name>` for a word that later commands use. */
const patternOf = (lines: string): RegExp =>
  new RegExp(
    lines
      .replaceAll(/[$()*+.?[\\\]^{|}]/gu, "\\$&")
      .replaceAll(/<(\w+)>/gu, "(?<$1>\\S+)")
      .replaceAll("…", ".*")
      .replaceAll("\n", "[^]*?"),
    "u",
  )

const start = (command: string, cwd: string) => {
  const child = spawn("bash", ["-c", command], { cwd, env, detached: true, stdio: ["ignore", "pipe", "pipe"] })
  const terminal = { output: "", ended: once(child, "close") }
  for (const stream of [child.stdout, child.stderr])
    stream.setEncoding("utf8").on("data", (text: string) => (terminal.output += text))
  onTestFinished(async () => {
    if (child.pid && child.exitCode === null && child.signalCode === null) process.kill(-child.pid, "SIGKILL")
    await terminal.ended
  })
  return terminal
}

test("the tutorial's commands and files do what it says", { timeout: 600_000 }, async () => {
  const home = mkdtempSync(join(tmpdir(), "eva-tutorial-"))
  onTestFinished(() => rmSync(home, { recursive: true }), patiently.timeout)
  symlinkSync(repository, join(home, "evabus"))
  let cwd = home
  let server: ReturnType<typeof start> | undefined
  const words: Record<string, string> = {}

  const serverPrints = (lines: string) => expect.poll(() => server?.output, patiently).toMatch(patternOf(lines))

  const run = async (command: string, shown: string): Promise<void> => {
    const terminal = start(command, cwd)
    const [code] = await terminal.ended
    expect(terminal.output, command).toMatch(patternOf(shown))
    expect(code === 0, `${command}\n${terminal.output}`).toBe(!FAILURE.test(shown))
    Object.assign(words, patternOf(shown).exec(terminal.output)?.groups)
  }

  const type = async (line: string, shown: string): Promise<void> => {
    const command = line.replaceAll(/<(\w+)>/gu, (whole, name: string) => words[name] ?? whole)
    if (command.startsWith("cd ")) cwd = join(cwd, command.slice(3))
    else if (command === "npm run dev") {
      await server?.ended
      // The one change to what is written: the usual port may be taken.
      server = start(`${command} -- --port 0`, cwd)
      await serverPrints(shown)
    } else if (LOOKS.test(command)) await vi.waitFor(() => run(command, shown), patiently)
    else await run(command, shown)
  }

  for (const { lang, code, file } of readPage(join(repository, "docs/start/tutorial.md")).blocks) {
    if (file !== undefined) {
      mkdirSync(dirname(join(cwd, file)), { recursive: true })
      // In one step, or the server could load it while it is still empty.
      writeFileSync(join(home, "saving"), code)
      renameSync(join(home, "saving"), join(cwd, file))
    } else if (lang === "text") await serverPrints(code)
    else {
      expect(lang, "a block that this test can follow").toBe("console")
      for (const entry of code.split(/^\$ /mu).slice(1)) {
        const [line = "", ...shown] = entry.trimEnd().split("\n")
        await type(line, shown.join("\n"))
      }
    }
  }
  expect(server?.output).not.toContain("Nothing has changed")
})
