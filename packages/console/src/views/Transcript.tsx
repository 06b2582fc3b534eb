import {
  type Call,
  type CallResult,
  type ReplyPart,
  resultText,
  type StoredFile,
  type StoredPart,
  type ToolCallPart,
  visible,
  visibleJson,
} from "@evabus/core"
import type { LiveSession } from "@evabus/client/react"
import { Bot, Paperclip, Wrench } from "lucide-react"
import { type ReactNode, useState } from "react"
import { useAction } from "../Data.ts"
import { clip } from "../Format.ts"
import { Badge, JsonView, Problem, type Tone } from "../Parts.tsx"
import { href } from "../Route.ts"

const PAGE_MESSAGES = 100
const PREVIEW_CHARACTERS = 120

const tones: Record<CallResult["status"] | Call["phase"], Tone> = {
  requested: undefined,
  allowed: "accent",
  started: "accent",
  waiting: "warn",
  done: "good",
  ok: "good",
  error: "bad",
  denied: "bad",
  cancelled: undefined,
  unknown: "warn",
}

const Download = ({ file, sessionId }: { file: StoredFile; sessionId: string }): ReactNode => {
  const { busy, error, run } = useAction()
  const save = (): void =>
    run(async (eva) => {
      // Without its media type, so that no file can be opened as a page of the console's origin.
      const blob = new Blob([await eva.sessions.open(sessionId).file(file.id)], { type: "application/octet-stream" })
      const url = URL.createObjectURL(blob)
      Object.assign(document.createElement("a"), { href: url, download: file.name ?? file.id }).click()
      URL.revokeObjectURL(url)
    })
  return (
    <div className="row">
      <button className="quiet" title="Download" disabled={busy} onClick={save}>
        <Paperclip /> {visible(file.name ?? file.mediaType)}
      </button>
      <Problem error={error} />
    </div>
  )
}

const ToolCall = (props: {
  part: ToolCallPart
  call: Partial<Call>
  session: LiveSession
  sessionId: string
}): ReactNode => {
  const { id, name } = props.part
  const { phase = "requested", result, authorization, parsed } = props.call
  const input = parsed === undefined ? props.part.arguments.split("\n").map(visible).join("\n") : visibleJson(parsed, 0)
  const child = props.session.subagents.findLast(({ callId }) => callId === id)
  const status = result?.status ?? phase
  return (
    <details className="call">
      <summary>
        {child ? <Bot /> : <Wrench />}
        <code className="strong">{name}</code>
        <code className="faint grows">{clip(input, PREVIEW_CHARACTERS)}</code>
        {child && <a href={href("sessions", { id: child.sessionId })}>Open subagent</a>}
        {authorization && /^https?:\/\//u.test(authorization.url) && (
          <a href={authorization.url} target="_blank" rel="noreferrer">
            Sign in to {authorization.connection}
          </a>
        )}
        <Badge tone={tones[status]}>{status}</Badge>
      </summary>
      <h4>Input</h4>
      <pre className="json">{input}</pre>
      {result && <h4>Result</h4>}
      {result &&
        (typeof result.output === "object" ? (
          <JsonView value={result.output} />
        ) : (
          <pre className="json">{resultText(result)}</pre>
        ))}
      {result?.files?.map((file, index) => (
        <Download key={index} file={file} sessionId={props.sessionId} />
      ))}
    </details>
  )
}

const Reasoning = ({ text }: { text: string }): ReactNode =>
  text && (
    <details className="faint">
      <summary>Reasoning</summary>
      <p className="prose">{text}</p>
    </details>
  )

const Said = ({
  content,
  queued,
  sessionId,
}: {
  content: ReadonlyArray<StoredPart>
  queued?: boolean
  sessionId: string
}): ReactNode => (
  <div className={queued ? "said queued" : "said"}>
    {content.map((part, index) =>
      part.type === "text" ? (
        <p key={index} className="prose">
          {part.text}
        </p>
      ) : (
        <Download key={index} file={part} sessionId={sessionId} />
      ),
    )}
  </div>
)

export const Transcript = ({ session, sessionId }: { session: LiveSession; sessionId: string }): ReactNode => {
  const { messages, turn, queue, status, compaction } = session.state
  const [shown, setShown] = useState(PAGE_MESSAGES)
  const first = Math.max(0, messages.length - shown)

  // A step's results join the conversation together, as the next message. Until then its calls are the turn's.
  const callOf = (index: number, id: string): Partial<Call> => {
    const next = messages[index + 1]
    if (next?.role !== "tool") return turn?.calls.find(({ callId }) => callId === id) ?? {}
    const result = next.results.find(({ callId }) => callId === id)
    return { result, parsed: result?.parsed }
  }
  const replied = (part: ReplyPart, index: number, key: string): ReactNode => {
    if (part.type === "tool-call")
      return <ToolCall key={key} part={part} call={callOf(index, part.id)} session={session} sessionId={sessionId} />
    if (part.type === "reasoning") return <Reasoning key={key} text={part.text} />
    return (
      part.text && (
        <p key={key} className="prose reply">
          {part.text}
        </p>
      )
    )
  }

  return (
    <>
      {first > 0 && <button onClick={() => setShown(shown + PAGE_MESSAGES)}>Show earlier messages</button>}
      {messages.slice(first).flatMap((message, offset) => {
        const index = first + offset
        return [
          index === compaction?.keptFrom && (
            <p key="compacted" className="notice">
              The model now sees only a summary of what is above.
            </p>
          ),
          message.role === "user" && <Said key={index} content={message.content} sessionId={sessionId} />,
          ...(message.role === "assistant"
            ? message.content.map((part, at) => replied(part, index, `${index}.${at}`))
            : []),
        ]
      })}
      {turn?.waiting && !turn.draft && (
        <p className="muted">
          Waiting for {turn.waiting.model} ({turn.waiting.reason}).
        </p>
      )}
      <Reasoning text={turn?.draft?.reasoning ?? ""} />
      {status === "running" && turn?.calls.length === 0 && <p className="prose reply streaming">{turn.draft?.text}</p>}
      {queue.map(({ id, text, content, retry }) => (
        <Said
          key={id}
          content={content ?? [{ type: "text", text: retry ? "Retry of a failed turn" : text }]}
          sessionId={sessionId}
          queued
        />
      ))}
    </>
  )
}
