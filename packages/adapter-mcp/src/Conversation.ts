import {
  emptySession,
  type Eva,
  EvaError,
  expectKeys,
  finalText,
  foldSession,
  type InputRequest,
  invalid,
  type JsonObject,
  openRequests,
  type Session,
  type SessionData,
  type SessionState,
} from "@evabus/core"
import type { CallToolResult } from "@modelcontextprotocol/server"

export interface Call {
  /** Aborts when the caller no longer wants the result. */
  readonly signal: AbortSignal
  progress(this: void, message: string): void
}

/** No session ID and no continuation token holds it. */
const TOKEN_SEPARATOR = "~"

type Ending = SessionData["turn.completed"]

const waitsFor = ({ kind, tool, prompt, options = [] }: InputRequest): string =>
  kind === "approval"
    ? `${tool} waits for a person's approval ("eva approvals"). ${prompt} Once they have answered, call again with no message.`
    : [`The agent asks: ${prompt}`, ...options.map((option) => `- ${option}`), "Your next message is the answer."].join(
        "\n",
      )

/** `ending` is absent where the turn waits for someone. */
const report = (sessionId: string, state: SessionState, ending: Ending | undefined): CallToolResult => {
  const { stopReason = state.turn ? "parked" : "final", output, error } = ending ?? {}
  const signIns = (state.turn?.calls ?? []).flatMap(({ authorization }) =>
    authorization ? [`A person must sign in to ${authorization.connection}: ${authorization.url}`] : [],
  )
  const lines = state.turn ? [...openRequests(state).map(waitsFor), ...signIns] : [finalText(state), error?.message]
  const text = lines.filter(Boolean).join("\n\n") || (stopReason === "cancelled" ? "The turn was cancelled." : "")
  return {
    // Many clients show their model only this.
    content: [text, `sessionId: ${sessionId}`].map((each) => ({ type: "text", text: each })),
    structuredContent: { sessionId, stopReason, text, ...(output !== undefined && { output }) },
    isError: stopReason !== "final" && stopReason !== "parked",
  }
}

/** A session's state, brought up to date as far as it is asked to be. */
class Reader {
  state = emptySession
  ending: Ending | undefined
  #seq = 0
  readonly #session: Session
  readonly #call: Call

  constructor(session: Session, call: Call) {
    this.#session = session
    this.#call = call
  }

  /** Reads what is stored, or else follows until `isDone` says so of an event's type and `seq`. */
  async read(isDone?: (type: string, seq: number) => boolean): Promise<void> {
    const { signal, progress } = this.#call
    for await (const event of this.#session.events({ after: this.#seq, follow: Boolean(isDone), signal })) {
      const { type, data, seq } = event
      this.state = foldSession(this.state, event)
      this.#seq = seq
      if (type === "turn.started") this.ending = undefined
      if (type === "turn.completed") this.ending = data
      if (isDone && type === "context.built") progress("Thinking")
      if (isDone && type === "tool.started") progress(`Running ${data.tool}`)
      if (isDone?.(type, seq)) return
    }
    if (signal.aborted || isDone) throw new EvaError({ kind: "cancelled", message: "The call was cancelled." })
  }
}

/** One turn with an agent, as far as it gets without a person. The caller is a model, so it is never asked to approve. */
export const converse = async (
  { eva, isAnonymous }: { readonly eva: Pick<Eva, "sessions" | "approvals">; readonly isAnonymous?: boolean },
  agent: string,
  input: JsonObject,
  call: Call,
): Promise<CallToolResult> => {
  expectKeys("The input", input, ["message", "sessionId"])
  const { message, sessionId } = input
  if (
    (message ?? sessionId) === undefined ||
    typeof (message ?? "") !== "string" ||
    typeof (sessionId ?? "") !== "string"
  )
    throw invalid("Give message, sessionId or both, as text.")
  const said = typeof message === "string" ? message : undefined
  const goesOn = typeof sessionId === "string" && sessionId !== ""
  if (!goesOn && !said) throw invalid("A new conversation needs a message.")

  const [given = "", token] = goesOn ? sessionId.split(TOKEN_SEPARATOR) : []
  const session = goesOn ? eva.sessions.open(given, token) : await eva.sessions.create({ agent, message: said })
  const { continuationToken } = session
  const handle = isAnonymous ? `${session.id}${TOKEN_SEPARATOR}${continuationToken}` : session.id
  const reader = new Reader(session, call)
  let [after, queued] = [0, ""]
  if (goesOn) {
    await reader.read()
    const { state } = reader
    if (state.agent !== agent || state.editor) throw invalid(`That sessionId is not of a conversation with this tool.`)
    const question = openRequests(state).find(({ kind }) => kind === "question")
    const rests = state.turn ? state.status === "parked" : state.queue.length === 0
    if (!said && rests) return report(handle, state, reader.ending)
    if (said && question) {
      const answer = { sessionId: session.id, continuationToken, requestId: question.requestId, answer: said }
      await eva.approvals.answer(answer)
    } else if (said) ({ seq: after, id: queued } = await session.post(said))
  }

  const isTaken = (): boolean => reader.state.queue.every(({ id }) => id !== queued)
  await reader
    .read((type, seq) => {
      if (type === "session.completed") return !reader.state.expired || (!said && reader.state.queue.length === 0)
      if (seq < after) return false
      return type === "turn.completed" ? isTaken() : type === "session.waiting" && reader.state.status === "parked"
    })
    .catch(async (error: unknown) => {
      // One who only waited for a turn has no say in it.
      if (call.signal.aborted && said) await session.cancel()
      throw error
    })
  return report(handle, reader.state, reader.ending)
}
