import {
  agent,
  type AgentApp,
  type AgentContext,
  type ListSessionsRequest,
  type ListSessionsResponse,
  PROTOCOL_VERSION,
  RequestError,
  type ResumeSessionRequest,
  type SessionInfo,
} from "@agentclientprotocol/sdk"
import { type Editor, type Eva, EvaError, invalid, type SessionState, type SessionSummary } from "@evabus/core"
import { Thread } from "./Thread.ts"
import { titleOf, toPart } from "./Updates.ts"
import type { Workplace } from "./Workplace.ts"

import manifest from "../../../package.json" with { type: "json" }

const LIST_PAGE_SESSIONS = 50

const INVALID_PARAMS = -32_602
const INTERNAL_ERROR = -32_603
const NOT_FOUND = -32_002

export interface AcpOptions {
  /** Acts for whoever is at the editor. */
  readonly eva: Pick<Eva, "sessions" | "approvals">
  /** May be left out where there is only one. */
  readonly agent?: string | undefined
}

/** The SDK would answer any other error with "Internal error". */
const answering =
  <Context, A>(handler: (context: Context) => Promise<A>) =>
  (context: Context): Promise<A> =>
    handler(context).catch((thrown: unknown) => {
      if (thrown instanceof RequestError) throw thrown
      const { kind, message, retryable, status } = EvaError.from(thrown)
      const code = kind === "not_found" ? NOT_FOUND : status < 429 ? INVALID_PARAMS : INTERNAL_ERROR
      throw new RequestError(code, message, { kind, retryable })
    })

const describe = async (
  { eva }: AcpOptions,
  { sessionId }: SessionSummary,
): Promise<{ editor?: Editor | undefined; title?: string }> => {
  let editor: Editor | undefined
  for await (const { type, data } of eva.sessions.open(sessionId).events({ follow: false })) {
    if (type === "session.created") editor = data.editor
    if (type === "user.message") return { editor, title: titleOf(data.text) }
  }
  return { editor }
}

const list = async (
  options: AcpOptions,
  workplace: Workplace,
  { cwd, cursor }: ListSessionsRequest,
): Promise<ListSessionsResponse> => {
  const query = { agent: options.agent, after: cursor ?? undefined, limit: LIST_PAGE_SESSIONS }
  const { items, next } = await options.eva.sessions.list(query)
  const sessions: Array<SessionInfo> = []
  for (const summary of items.filter(({ parent }) => parent === undefined)) {
    const { editor, title } = await describe(options, summary)
    const listed = workplace.listed(editor, cwd ?? undefined)
    const updatedAt = new Date(summary.updatedAt).toISOString()
    if (listed) sessions.push({ sessionId: summary.sessionId, cwd: listed, title, updatedAt })
  }
  return sessions.length === 0 && next
    ? list(options, workplace, { cwd, cursor: next })
    : { sessions, nextCursor: next }
}

/** The agent's side of one connection to an editor. */
export const acpAgent = (options: AcpOptions, workplace: Workplace): AgentApp => {
  const { eva } = options
  const threads = new Map<string, Thread>()
  let connection: AbortSignal | undefined

  const threadOf = (sessionId: string): Thread => {
    const thread = threads.get(sessionId)
    if (!thread) throw RequestError.sessionNotFound(sessionId)
    return thread
  }
  const close = (sessionId: string): void => {
    const thread = threads.get(sessionId)
    threads.delete(sessionId)
    thread?.close()
    if (thread?.state.editor) workplace.end(thread.state.editor.id)
  }
  const open = async (
    sessionId: string,
    client: AgentContext,
    history: "replay" | "skip",
    admit: (state: SessionState) => void,
  ): Promise<void> => {
    close(sessionId)
    const thread = new Thread(eva, sessionId, client, history, admit)
    threads.set(sessionId, thread)
    await thread.ready.catch((error: unknown) => {
      if (threads.get(sessionId) === thread) close(sessionId)
      throw error
    })
    if (connection?.aborted) close(sessionId)
  }
  const reopen = (history: "replay" | "skip") =>
    answering(async ({ params, client }: { params: ResumeSessionRequest; client: AgentContext }) => {
      await open(params.sessionId, client, history, ({ agent: name, parent, editor }) => {
        if (parent) throw invalid("This is a subagent's session. Load its parent's.")
        if (name !== (options.agent ?? name)) throw invalid(`This session is with ${name}, not ${options.agent}.`)
        workplace.resume(params, editor)
      })
      return {}
    })

  return agent({ name: "evabus" })
    .onConnect(({ signal }) => {
      connection = signal
      signal.addEventListener("abort", () => threads.keys().forEach(close))
    })
    .onRequest("initialize", () => ({
      protocolVersion: PROTOCOL_VERSION,
      agentInfo: { name: "evabus", version: manifest.version },
      authMethods: [],
      agentCapabilities: {
        loadSession: true,
        promptCapabilities: { image: true, embeddedContext: true },
        mcpCapabilities: { http: workplace.takesServers },
        sessionCapabilities: { list: {}, resume: {}, close: {} },
      },
    }))
    .onRequest(
      "session/new",
      answering(async ({ params, client }) => {
        const editor = workplace.begin(params)
        const { id } = await eva.sessions.create({ agent: options.agent, editor }).catch((error: unknown) => {
          if (editor) workplace.end(editor)
          throw error
        })
        await open(id, client, "skip", () => {})
        return { sessionId: id }
      }),
    )
    .onRequest("session/load", reopen("replay"))
    .onRequest("session/resume", reopen("skip"))
    .onRequest(
      "session/list",
      answering(({ params }) => list(options, workplace, params)),
    )
    .onRequest(
      "session/prompt",
      answering(async ({ params, signal }) => {
        const thread = threadOf(params.sessionId)
        // The signal also aborts when the connection is lost, and a turn outlives that.
        const cancel = (): void => queueMicrotask(() => void (connection?.aborted || thread.cancel().catch(() => {})))
        signal.addEventListener("abort", cancel)
        const stopReason = await thread
          .prompt(params.prompt.map(toPart))
          .finally(() => signal.removeEventListener("abort", cancel))
        return { stopReason }
      }),
    )
    .onNotification("session/cancel", ({ params }) => threads.get(params.sessionId)?.cancel())
    .onRequest(
      "session/close",
      answering(async ({ params }) => {
        await threadOf(params.sessionId).cancel()
        close(params.sessionId)
        return {}
      }),
    )
}
