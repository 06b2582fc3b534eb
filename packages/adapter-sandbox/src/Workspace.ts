import {
  asGiven,
  EvaError,
  exceedsBytes,
  expectSync,
  invalid,
  isEvaError,
  parseCount,
  parseFields,
  parseMillis,
  quote,
  tooLarge,
} from "@evabus/core"
import { refusedNames } from "@evabus/policy"
import type { CommandResult, FileVersion, Sandbox, SearchOptions } from "@evabus/session"
import * as Predicate from "effect/Predicate"
import { existsSync } from "node:fs"
import { mkdir, rename, rm } from "node:fs/promises"
import type { Backend } from "./Backend.ts"
import { container } from "./Container.ts"
import { checkEnv, type Settings } from "./Definition.ts"
import { type Entry, entryAt, expectPresent, readBytes, readLines, readText, replaceFile } from "./Files.ts"
import { workspaceFolder } from "./Folder.ts"
import { resolvePath, withoutTop } from "./Paths.ts"
import { bubblewrap, host } from "./Processes.ts"
import type { Search } from "./Search.ts"
import { justBash, Workers } from "./Workers.ts"

/** Linux takes 128 KiB in one argument. */
const MAX_COMMAND_BYTES = 100_000
const DEFAULT_SEARCH_RESULTS = 1000
const SEED_TIMEOUT_MILLIS = 10 * 60 * 1000

const versionOf = ({ path, version }: FileVersion): FileVersion => ({ path, version })

const expectResult = (result: CommandResult): CommandResult => {
  if (Number.isInteger(result?.exitCode) && [result.stdout, result.stderr].every(Predicate.isString)) return result
  throw new EvaError({ kind: "internal", message: "The sandbox's back end must give { exitCode, stdout, stderr }." })
}

const backendOf = (settings: Settings, workers: Workers): Backend => {
  const { backend } = settings
  if (typeof backend !== "string") return backend
  return { "just-bash": justBash, bubblewrap, docker: container, podman: container, host: () => host }[backend](
    settings,
    workers,
  )
}

/** The workspaces of one agent's sessions. */
export class Workspaces {
  readonly #settings: Settings
  readonly #workers: Workers
  readonly #backend: Backend
  readonly #closing = new AbortController()
  /** The last operation queued for each busy workspace, by any agent or generation. */
  static readonly #queues = new Map<string, Promise<unknown>>()
  readonly #underWay = new Set<Promise<unknown>>()

  constructor(settings: Settings) {
    this.#settings = settings
    this.#workers = new Workers(settings)
    this.#backend = backendOf(settings, this.#workers)
  }

  /** With a `folder`, that is the workspace, and none is made. */
  open(id: string, cancel: AbortSignal, folder?: string): Sandbox {
    if (folder !== undefined && !existsSync(folder)) throw invalid(`The editor's folder ${quote(folder)} is gone.`)
    const { data, policy, limits } = this.#settings
    const root = folder ?? workspaceFolder(data, id)
    const signal = AbortSignal.any([cancel, this.#closing.signal])
    const at = <A>(path: string, work: (entry: Entry) => A | Promise<A>): Promise<A> =>
      this.#inTurn(root, signal, async () => work(await entryAt(root, await resolvePath(root, policy.files, path))))
    const write = async (entry: Entry, content: string | Uint8Array): Promise<FileVersion> => {
      await replaceFile(entry, content)
      return versionOf(await entryAt(root, entry.path))
    }
    const search = (
      entry: Entry,
      glob: string | undefined,
      { limit = DEFAULT_SEARCH_RESULTS }: SearchOptions,
    ): Search => {
      expectPresent(entry)
      const refused = refusedNames(policy.files)
      return {
        root,
        path: entry.path,
        glob: glob && withoutTop(root, glob),
        refused,
        limit: parseCount("limit", limit),
      }
    }

    return {
      policy,
      run: (command, options = {}) =>
        at(options.cwd ?? ".", async (entry) => {
          parseFields("The options of run", options, {
            cwd: asGiven,
            env: asGiven,
            timeout: asGiven,
            outputBytes: asGiven,
          })
          const { env = {}, timeout = limits.timeoutMillis, outputBytes = limits.outputBytes } = options
          checkEnv(env)
          if (typeof command !== "string" || command.includes("\0")) throw invalid("A command is text without NUL.")
          if (exceedsBytes(command, MAX_COMMAND_BYTES)) throw tooLarge("The command", MAX_COMMAND_BYTES)
          if (!expectPresent(entry).isDirectory()) throw invalid(`${quote(entry.path)} is not a folder.`)
          const bounds = {
            timeoutMillis: Math.min(parseMillis("timeout", timeout), limits.timeoutMillis),
            outputBytes: Math.min(parseCount("outputBytes", outputBytes), limits.outputBytes),
          }
          const place = { root, cwd: entry.path, env: { ...this.#settings.env, ...env } }
          signal.throwIfAborted()
          return expectResult(await this.#backend.run({ command, ...place, ...limits, ...bounds }, signal))
        }),
      locate: (path) => at(path, versionOf),
      readFile: (path) => at(path, readText),
      readBytes: (path) => at(path, readBytes),
      readLines: (path, first, limit) =>
        at(path, async (entry) => ({
          ...versionOf(entry),
          ...(await readLines(entry, parseCount("first", first), parseCount("limit", limit))),
        })),
      writeFile: (path, content, check) =>
        at(path, (entry) => {
          if (!entry.stats?.isDirectory()) expectSync("The check of writeFile", check?.(versionOf(entry)))
          return write(entry, content)
        }),
      updateFile: (path, change) =>
        at(path, async (entry) =>
          write(entry, expectSync("The change of updateFile", change(await readText(entry), versionOf(entry)))),
        ),
      glob: (pattern, options = {}) =>
        at(options.path ?? ".", (entry) =>
          this.#workers.run("glob", search(entry, pattern, options), limits.timeoutMillis, signal),
        ),
      grep: (source, options = {}) =>
        at(options.path ?? ".", (entry) => {
          const pattern = new RegExp(source, options.ignoreCase ? "i" : "")
          const job = { ...search(entry, options.glob, options), pattern }
          return this.#workers.run("grep", job, limits.timeoutMillis, signal)
        }),
    }
  }

  async close(): Promise<void> {
    this.#closing.abort(new EvaError({ kind: "cancelled", message: "The sandbox is closed." }))
    await Promise.all(this.#underWay)
    await this.#workers.close()
  }

  /** One at a time, so that no command can swap a link in between the check of a path and its use. */
  #inTurn<A>(root: string, signal: AbortSignal, work: () => Promise<A>): Promise<A> {
    const result = (Workspaces.#queues.get(root) ?? Promise.resolve()).then(async () => {
      signal.throwIfAborted()
      try {
        if (!existsSync(root)) await this.#create(root, signal)
        return await work()
      } catch (error) {
        // The system's messages name the host's folders, which the model must not learn.
        if (isEvaError(error) || !(error instanceof Error) || !error.message.includes(root)) throw error
        throw invalid(error.message.replaceAll(root, "/workspace"))
      }
    })
    const leave = (): void => {
      this.#underWay.delete(last)
      if (Workspaces.#queues.get(root) === last) Workspaces.#queues.delete(root)
    }
    const last: Promise<void> = result.then(leave, leave)
    Workspaces.#queues.set(root, last)
    this.#underWay.add(last)
    return result
  }

  /** The folder is renamed into place only once it is complete, so a crash cannot leave half a seed. */
  async #create(root: string, signal: AbortSignal): Promise<void> {
    const { seed, policy } = this.#settings
    const draft = `${root}.new`
    await rm(draft, { recursive: true, force: true })
    await mkdir(draft, { recursive: true, mode: 0o700 })
    if (seed !== undefined) {
      const job = { from: seed, to: draft, refused: refusedNames(policy.files) }
      await this.#workers.run("seed", job, SEED_TIMEOUT_MILLIS, signal)
    }
    await rename(draft, root)
  }
}
