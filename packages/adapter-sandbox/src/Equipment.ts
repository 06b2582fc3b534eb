import { handled } from "@evabus/core"
import { type Findings, Kernel, type Problem } from "@evabus/agent-runtime"
import type { AnyTool, Equipment, Sandbox } from "@evabus/session"
import { bash, editFile, glob, grep, readFile, webFetch, writeFile } from "@evabus/toolbox"
import * as Effect from "effect/Effect"
import { mkdtempDisposable } from "node:fs/promises"
import { tmpdir } from "node:os"
import { join } from "node:path"
import {
  defineSandbox,
  findProgram,
  inEditor,
  parseSandbox,
  type SandboxDefinition,
  whatIsMissing,
} from "./Definition.ts"
import { expectSharedFolder } from "./SharedFolder.ts"
import type { Workspaces } from "./Workspace.ts"

interface Site {
  readonly data: string
  readonly findings: Findings
  readonly path: Problem["path"]
  withhold(this: void, tool: string, reason: string): void
}

/** An agent's sandbox, with the tools that work on it. It loads and makes nothing until one of them runs. */
export const sandboxEquipment = (definition: SandboxDefinition | undefined, site: Site): Equipment => {
  const given = definition === undefined ? defineSandbox() : definition
  const settings = parseSandbox(given, site.data, site.findings, [...site.path, "sandbox"])
  const missing = whatIsMissing(settings.backend)
  const isOffline = given?.network === "deny-all"
  if (missing) site.withhold("bash", missing)
  if (isOffline) site.withhold("web_fetch", `The sandbox's network is "deny-all".`)
  const tools: Record<string, AnyTool> = {
    ...(!missing && { bash }),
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
      const kernel = yield* Kernel
      const check = expectSharedFolder(kernel, site.data)
      // Every agent has the default sandbox and many never use it, so that one is refused only when it is used.
      if (definition) yield* check
      else expectShared = () => kernel.run(check).then(() => void (expectShared = undefined))
      yield* Effect.addFinalizer(() =>
        Effect.promise(() => Promise.all(opened.values().map(async (each) => (await each).close()))),
      )
    }),
    probes: {
      async sandbox(deep) {
        const name = typeof settings.backend === "string" ? settings.backend : "Its back end"
        if (missing) return ["warning", `It has no bash tool. ${missing}`]
        if (!deep) return ["ok", `${name} is installed. To run a command in it, add --deep.`]
        await using folder = await mkdtempDisposable(join(tmpdir(), "eva-doctor-"))
        const workspaces = new (await import("./Workspace.ts")).Workspaces(settings)
        const sandbox = workspaces.open("doctor", new AbortController().signal, folder.path)
        const { exitCode, stderr } = await sandbox.run("true").finally(() => workspaces.close())
        return exitCode === 0 ? ["ok", `${name} ran a command.`] : ["failed", `${name} cannot run a command: ${stderr}`]
      },
    },
    tools: ({ state }) => (state.editor && findProgram("bash") ? { bash, ...tools } : tools),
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
