import { handled } from "@evabus/core"
import type { FindingsAt } from "@evabus/agent-runtime"
import { EventLog } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import type { AnyTool, Equipment, Sandbox } from "@evabus/session"
import { bash, editFile, glob, grep, readFile, webFetch, writeFile } from "@evabus/toolbox"
import * as Effect from "effect/Effect"
import { mkdtemp, rm } from "node:fs/promises"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { defineSandbox, inEditor, parseSandbox, type SandboxDefinition } from "./Definition.ts"
import { expectSharedFolder } from "./SharedFolder.ts"
import type { Workspaces } from "./Workspace.ts"

interface EquipOptions extends FindingsAt {
  /** The data folder. */
  readonly data: string
  /** Tells `eva info` of a tool that is not offered, and why. */
  withhold(this: void, tool: string, reason: string): void
}

/** An agent's sandbox, with the tools that work on it. It loads and makes nothing until one of them runs. */
export const sandboxEquipment = (
  definition: SandboxDefinition | undefined,
  { data, findings, path, withhold }: EquipOptions,
): Equipment => {
  const given = definition === undefined ? defineSandbox() : definition
  const settings = parseSandbox(given, data, findings, [...path, "sandbox"])
  const isOffline = given?.network === "deny-all"
  if (isOffline) withhold("web_fetch", `The sandbox's network is "deny-all".`)
  const tools: Record<string, AnyTool> = {
    bash,
    read_file: readFile,
    write_file: writeFile,
    edit_file: editFile,
    glob,
    grep,
    ...(!isOffline && { web_fetch: webFetch }),
  }

  const opened = new Map<"own" | "editors", Promise<Workspaces>>()
  let expectShared: (() => Promise<void>) | undefined
  return {
    open: Effect.gen(function* () {
      const { run } = yield* Executor
      const check = expectSharedFolder(yield* EventLog, data)
      // Many agents never use their default sandbox, so the default is checked only on first use.
      if (definition) yield* check
      else expectShared = () => run(check).then(() => void (expectShared = undefined))
      yield* Effect.addFinalizer(() =>
        Effect.promise(() => Promise.all(opened.values().map(async (each) => (await each).close()))),
      )
    }),
    probes: {
      async sandbox(deep) {
        const name = typeof settings.backend === "string" ? settings.backend : "Its back end"
        if (!deep) return ["ok", `${name} is installed. To run a command in it, add --deep.`]
        const folder = await mkdtemp(join(tmpdir(), "eva-doctor-"))
        await using _ = { [Symbol.asyncDispose]: () => rm(folder, { recursive: true, force: true }) }
        const workspaces = new (await import("./Workspace.ts")).Workspaces(settings)
        const sandbox = workspaces.open("doctor", new AbortController().signal, folder)
        const { exitCode, stderr } = await sandbox.run("true").finally(() => workspaces.close())
        return exitCode === 0 ? ["ok", `${name} ran a command.`] : ["failed", `${name} cannot run a command: ${stderr}`]
      },
    },
    tools: () => tools,
    context: ({ session, abortSignal }, { state: { editor } }) => {
      const open = async (): Promise<Sandbox> => {
        await expectShared?.()
        const kind = editor ? "editors" : "own"
        const workspaces =
          opened.get(kind) ??
          import("./Workspace.ts").then(({ Workspaces }) => new Workspaces(editor ? inEditor(settings) : settings))
        opened.set(kind, workspaces)
        return (await workspaces).open(session.workspace, abortSignal, editor?.folder)
      }
      return { getSandbox: () => handled(open()) }
    },
  }
}
