import assert from "node:assert/strict"
import { type ChildProcessByStdio, spawn } from "node:child_process"
import { once } from "node:events"
import type { Readable, Writable } from "node:stream"
import { text } from "node:stream/consumers"
import { pipeline } from "node:stream/promises"
import type { Event } from "evabus"
import { type Daemon, evaBin } from "../harness/Daemon.ts"
import { type Job, profileFlags } from "../harness/Job.ts"
import { peakRssMegabytes } from "../harness/Memory.ts"
import type { Driver } from "./Driver.ts"
import { httpDriver } from "./HttpDriver.ts"
import { jsonGroups, jsonLines } from "./Lines.ts"

const SAMPLE_MILLIS = 20

export interface CliDriver extends Driver {
  /** Runs `eva` to its end, and gives what it printed. */
  run(args: Array<string>, input?: Iterable<string>): Promise<string>
  /** The most memory that a command has had since this was last asked. */
  takePeakRssMegabytes(): number
}

const flagsOf = (query: object): Array<string> =>
  Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [`--${name}`, String(value)]))

/** The `eva` command. Streams, watches, calls and turns other than the sample go over plain HTTP. */
export const cliDriver = (job: Job, daemon: Daemon): CliDriver => {
  const http = httpDriver(daemon)
  let peak = 0

  const start = (args: Array<string>): ChildProcessByStdio<Writable, Readable, Readable> => {
    const env = { ...process.env, EVA_URL: daemon.url, EVA_TOKEN: daemon.token }
    const child = spawn(process.execPath, [...profileFlags(job, `eva-${args[0]}`), evaBin(job), ...args], { env })
    const note = (megabytes: number): number => (peak = Math.max(peak, megabytes))
    const sampler = setInterval(() => void peakRssMegabytes(child.pid ?? NaN).then(note), SAMPLE_MILLIS)
    return child.on("exit", () => clearInterval(sampler))
  }

  const run: CliDriver["run"] = async (args, input = []) => {
    const child = start(args)
    // A command that fails stops reading, and its own message says more than the broken pipe.
    const written = pipeline(input, child.stdin).catch(() => {})
    const [output, errors] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close"), written])
    assert.equal(child.exitCode, 0, errors)
    return output.trim()
  }

  const json = async <A>(...args: Array<string>): Promise<A> => JSON.parse(await run([...args, "--json"]))

  async function* lines<A>(...args: Array<string>): AsyncGenerator<A> {
    const child = start([...args, "--json"])
    child.stderr.pipe(process.stderr)
    try {
      yield* jsonLines<A>(child.stdout)
    } finally {
      child.kill()
    }
  }

  return {
    run,
    takePeakRssMegabytes() {
      const taken = peak
      peak = 0
      return taken
    },
    async publish(count, eventOf) {
      const chunks = jsonGroups(count, eventOf).map((group) => `${group.join("\n")}\n`)
      assert.equal(JSON.parse(await run(["emit", "--json"], chunks)).stored, count)
    },
    follow: (query, isSample) =>
      isSample ? lines("tail", query.pattern, "--after", String(query.after)) : http.follow(query, false),
    invoke: (call, isSample) =>
      isSample
        ? json("invoke", call.target.agent, JSON.stringify(call.input), "--key", call.key)
        : http.invoke(call, false),
    async newSession() {
      const session = await http.newSession()
      return {
        id: session.id,
        send: (message, isSample) =>
          isSample ? run(["chat", "--resume", session.id, message]) : session.send(message, false),
      }
    },
    watch: (actor, key, isSample) => (isSample ? lines("state", actor, key, "--watch") : http.watch(actor, key, false)),
    runs: (query) => json("runs", ...flagsOf(query)),
    sessions: (query) => json("sessions", "list", ...flagsOf(query)),
    // The command reads every page by itself.
    async history({ where = {}, ...query }) {
      const fields = Object.entries(where).flatMap((field) => ["--where", field.join("=")])
      const found = await run(["find", ...flagsOf(query), ...fields, "--json"])
      return { items: found.split("\n").map((line): Event => JSON.parse(line)) }
    },
    usageByTenant: () => json("usage", "--by", "tenant"),
    raise: ({ usd, tenant }) => json("budgets", "raise", String(usd), "--tenant", tenant),
    deleteTenant: (name) => json("tenants", "delete", name),
  }
}
