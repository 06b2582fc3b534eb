import { EvaError, type FilePart } from "@evabus/core"
import { defineTool, type SessionInfo, Suspension, type Tool, type ToolContext } from "@evabus/session"
import * as Schema from "effect/Schema"
import { workspaceFile } from "./sandbox/Files.ts"

const Task = Schema.Struct({
  message: Schema.NonEmptyString.annotate({ description: "The whole task: it sees nothing of this conversation." }),
  background: Schema.optionalKey(
    Schema.Boolean.annotate({ description: "Do not wait. Its answer comes later, as a message." }),
  ),
})

type Delegate = Tool<typeof Task.Type, unknown>

// Handing work over does nothing by itself: each of the subagent's own calls passes the gate. The child is made in
// one commit after the tool has returned, so running it again is safe.
const delegate = (description: string, agentOf: (session: SessionInfo) => string): Delegate =>
  defineTool({
    description,
    inputSchema: Task,
    risk: "read",
    idempotent: true,
    execute({ message, background = false }, { session }) {
      const agent = agentOf(session)
      return new Suspension({ _tag: "Subagent", agent, message, background, sharesWorkspace: agent === session.agent })
    },
  })

/** The built-in tool `agent`. */
export const agentTool: Delegate = delegate(
  "Give a task to a fresh copy of yourself, which shares your files.",
  ({ agent }) => agent,
)

/** The tool by which a parent calls the named subagent `agent`. */
export const subagentTool = (agent: string, description: string): Delegate => delegate(description, () => agent)

const TaskWithFiles = Schema.Struct({
  ...Task.fields,
  files: Schema.optionalKey(
    Schema.Array(Schema.NonEmptyString).check(Schema.isMaxLength(100)).annotate({
      description: "Files to send along: paths in your workspace, or names of files in this conversation.",
    }),
  ),
})

/** The file at `path` in the workspace, or else the name itself, which the session looks for in its conversation. */
const fileOrName = (path: string, ctx: ToolContext): Promise<FilePart | string> =>
  workspaceFile(path, ctx).catch((error: unknown) =>
    EvaError.from(error).kind === "not_found" ? path : Promise.reject(error),
  )

/** {@link subagentTool} for a subagent on another machine, which can be given files too. */
export const remoteSubagentTool = (agent: string, description: string): Tool<typeof TaskWithFiles.Type, unknown> =>
  defineTool({
    description,
    inputSchema: TaskWithFiles,
    risk: "read",
    idempotent: true,
    async execute({ message, background = false, files: paths = [] }, ctx) {
      const files = await Promise.all(paths.map((path) => fileOrName(path, ctx)))
      return new Suspension({ _tag: "Subagent", agent, message, files, background, sharesWorkspace: false })
    },
  })
